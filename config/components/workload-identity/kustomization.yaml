# Lets the controller follow spec.kubeConfig.configMapRef, for which it asks for service accounts' tokens.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ClusterRole, name: helm-remediator}
    path: workload-identity.yaml
