apiVersion: apps/v1
kind: Deployment
metadata:
  name: skillward-web
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: skillward, app.kubernetes.io/component: web}
  template:
    metadata:
      labels: {app.kubernetes.io/name: skillward, app.kubernetes.io/component: web}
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
        - name: web
          image: skillward
          command: [skillward, serve, --host, 0.0.0.0, --port, "8000"]
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          # Requests go on arriving for a moment after the pod is taken out of the service.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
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
---
apiVersion: v1
kind: Service
metadata:
  name: skillward-web
spec:
  selector: {app.kubernetes.io/name: skillward, app.kubernetes.io/component: web}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: skillward-web
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: skillward, app.kubernetes.io/component: web}
