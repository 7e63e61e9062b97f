# Admits only Prometheus to the controller.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - network-policy.yaml
replacements:
  - source: {kind: ServiceAccount, name: helm-remediator, fieldPath: metadata.namespace}
    targets:
      - select: {kind: NetworkPolicy, name: helm-remediator}
        fieldPaths: [metadata.namespace]
