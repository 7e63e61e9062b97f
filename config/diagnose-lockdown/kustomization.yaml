# config/diagnose for Flux's multi-tenancy lockdown: each release is diagnosed as a service account of its own namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../diagnose
patches:
  # The same account as in helm-controller's --default-service-account.
  - target: {kind: Deployment, name: helm-remediator}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --default-service-account=default
  - target: {kind: ClusterRole, name: helm-remediator}
    path: impersonate.yaml
  - patch: |
      $patch: delete
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRole
      metadata: {name: helm-remediator-diagnose}
  - patch: |
      $patch: delete
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata: {name: helm-remediator-diagnose}
