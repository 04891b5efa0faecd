# Needs the operators CloudNativePG (1.28 or later) and cert-manager.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: turnkeeper
resources:
  - postgres.yaml
  - certificates.yaml
  - servers.yaml
images:
  # Build deploy/Dockerfile, push it, and name it here.
  - name: turnkeeper
    newName: registry.example.com/turnkeeper
    newTag: 0.1.0
