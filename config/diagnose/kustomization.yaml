# Makes plans and events, and can change nothing else. Needs Kubernetes 1.30.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# No `namespace:`, which kustomize would put on the admission policy too.
resources:
  - ../default
  - rbac-diagnose.yaml
patches:
  - target: {kind: Deployment, name: helm-remediator}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --diagnose-only
  - path: role-diagnose.yaml
  - patch: |
      $patch: delete
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRole
      metadata: {name: helm-remediator-repair}
  - patch: |
      $patch: delete
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata: {name: helm-remediator-repair}
