# One is enough. A second, as during an update, is harmless.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: skillward-beat
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: skillward, app.kubernetes.io/component: beat}
  template:
    metadata:
      labels: {app.kubernetes.io/name: skillward, app.kubernetes.io/component: beat}
    spec:
      # This must be longer than SKILLWARD_DRAIN_SECONDS, which is 20 by default.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: beat
          image: skillward
          command: [celery, -A, governance, beat]
          env:
            - {name: SKILLWARD_HEARTBEAT_PATH, value: /tmp/heartbeat}
          startupProbe:
            exec: {command: [test, -e, /tmp/heartbeat]}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            exec: {command: [sh, -c, "find /tmp/heartbeat -newermt '-15 seconds' | grep -q ."]}
            timeoutSeconds: 5
          livenessProbe:
            exec: {command: [sh, -c, "find /tmp/heartbeat -newermt '-5 minutes' | grep -q ."]}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 256Mi}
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
