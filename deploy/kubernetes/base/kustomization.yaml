# The scaled mode, without PostgreSQL and Redis. docs/guides/deploying.md shows how to make the secrets that it reads.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - migrate.yaml
  - web.yaml
  - worker.yaml
  - beat.yaml
configMapGenerator:
  - name: skillward
    literals:
      - SKILLWARD_DRAIN_SECONDS=20
