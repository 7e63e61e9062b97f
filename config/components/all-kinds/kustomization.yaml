# Lets the controller repair objects of any kind, such as custom resources, for releases that name no service account.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ClusterRole, name: helm-remediator-repair}
    path: all-kinds.yaml
