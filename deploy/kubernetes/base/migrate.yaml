# The other pods exit and are restarted until this job has brought the database up to date.
apiVersion: batch/v1
kind: Job
metadata:
  name: skillward-migrate
spec:
  # A job cannot be changed. Once this one is removed, the next `kubectl apply` runs a new one.
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels: {app.kubernetes.io/name: skillward, app.kubernetes.io/component: migrate}
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: migrate
          image: skillward
          command: [skillward, migrate]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          envFrom:
            - configMapRef: {name: skillward}
            - secretRef: {name: skillward}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/skillward}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: home
          emptyDir: {}
        - name: tmp
          emptyDir: {}
