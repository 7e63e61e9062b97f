apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: helm-remediator-system
resources:
  - namespace.yaml
  - ../crd
  - rbac.yaml
  - rbac-users.yaml
  - ../deployment
