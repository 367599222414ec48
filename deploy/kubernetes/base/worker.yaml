# It serves the default queues, `calls` and `jobs`. It sets no `replicas`, so that an autoscaler can.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: skillward-worker
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: skillward, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: skillward, app.kubernetes.io/component: worker}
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
        - name: worker
          image: skillward
          command: [celery, -A, governance, worker]
          env:
            - {name: SKILLWARD_HEARTBEAT_PATH, value: /tmp/heartbeat}
          startupProbe:
            exec: {command: [test, -e, /tmp/heartbeat]}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            exec: {command: [sh, -c, "find /tmp/heartbeat -newermt '-15 seconds' | grep -q ."]}
            timeoutSeconds: 5
          # The heartbeat also stops while PostgreSQL or Redis is away, which a restart would not cure. So this waits longer.
          livenessProbe:
            exec: {command: [sh, -c, "find /tmp/heartbeat -newermt '-5 minutes' | grep -q ."]}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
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
          secret: {secretName: skillward-variables, optional: true, defaultMode: 288}  # 0440
        - name: tmp
          emptyDir: {}
