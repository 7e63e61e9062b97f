# Lets the controller recreate a RoleBinding or ClusterRoleBinding whose roleRef has changed.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ClusterRole, name: helm-remediator-repair}
    path: rbac-objects.yaml
