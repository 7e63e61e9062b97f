# Lets the controller recreate a RoleBinding or ClusterRoleBinding whose roleRef has changed.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ClusterRole, name: helm-remediator-repair}
    path: rbac-objects.yaml
  # This changes nothing. It fails the build where that role is gone, and the patch above would be lost.
  # A ClusterRole has no namespace, so kustomize uses this one only in its error.
  - patch: |
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRole
      metadata:
        name: helm-remediator-repair
        namespace: rbac-objects-has-no-effect-under-lockdown-or-diagnose
