# A worker for the destinations whose queue is `internal`. It has variables of its own, which no other pod can read.
# Add the nodeSelector or the labels that let it reach those upstreams.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: skillward-worker-internal
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: skillward, app.kubernetes.io/component: worker-internal}
  template:
    metadata:
      labels: {app.kubernetes.io/name: skillward, app.kubernetes.io/component: worker-internal}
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
          command: [celery, -A, governance, worker, -Q, internal, -c, "100"]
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
            requests: {cpu: 250m, memory: 512Mi}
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
          secret: {secretName: skillward-variables-internal, optional: true, defaultMode: 288}  # 0440
        - name: tmp
          emptyDir: {}
