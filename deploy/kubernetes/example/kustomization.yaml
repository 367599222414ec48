# Copy this folder, and put in your own image and address.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: skillward
labels:
  - pairs: {app.kubernetes.io/name: skillward}
resources:
  - ../base
  # Remove this line if no destination has a queue of its own.
  - worker-internal.yaml
  # Remove this line if the cluster has no KEDA.
  - autoscaler.yaml
images:
  - {name: skillward, newName: registry.example.com/skillward, newTag: "1"}
configMapGenerator:
  - name: skillward
    behavior: merge
    literals:
      - SKILLWARD_PUBLIC_URL=https://skillward.example.com
      - SKILLWARD_ALLOWED_HOSTS=skillward-web,skillward-web.skillward
