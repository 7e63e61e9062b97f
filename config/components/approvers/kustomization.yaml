# Limits who may give consent, proves who has, and adds a role for whoever is on call. Needs Kubernetes 1.30.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - approvers.yaml
