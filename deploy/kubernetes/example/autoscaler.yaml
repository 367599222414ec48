# Scales the default workers by the number of waiting calls. It needs KEDA, and a Prometheus that reads /metrics.
# The length of the Redis list would be the wrong measure, because workers move waiting calls to other lists.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: skillward-worker
spec:
  scaleTargetRef: {name: skillward-worker}
  # Never use 0, because these workers also run the scheduled jobs.
  minReplicaCount: 2
  # Each worker may hold 16 PostgreSQL connections.
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # The queue is empty whenever there are just enough workers, so they are removed slowly.
        scaleDown:
          stabilizationWindowSeconds: 600
          policies:
            - {type: Pods, value: 1, periodSeconds: 120}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        # Every web process reports the same number.
        query: max(skillward_queue_length{queue="calls"})
        # KEDA asks for one worker for each 50 waiting calls.
        threshold: "50"
        # Without this, a missing metric would count as an empty queue.
        ignoreNullValues: "false"
