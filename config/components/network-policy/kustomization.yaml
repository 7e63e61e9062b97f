# Admits only Prometheus to the controller, and turns pprof off.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - network-policy.yaml
patches:
  - target: {kind: Deployment, name: helm-remediator.*}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --pprof=false
replacements:
  - source: {kind: ServiceAccount, name: helm-remediator, fieldPath: metadata.namespace}
    targets:
      - select: {kind: NetworkPolicy, name: helm-remediator}
        fieldPaths: [metadata.namespace]
