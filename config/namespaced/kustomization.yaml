# Serves the HelmReleases of its own namespace alone. Set that, which must exist, with `namespace:` in your kustomization.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: flux-system
resources:
  - ../default
  - rbac-volumes.yaml
patches:
  - target: {kind: Deployment, name: helm-remediator}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --watch-all-namespaces=false
  - target: {kind: ClusterRoleBinding, name: helm-remediator|helm-remediator-repair}
    options: {allowKindChange: true}
    patch: |
      - {op: replace, path: /kind, value: RoleBinding}
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: Namespace
      metadata: {name: helm-remediator-system}
