apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: helm-remediator-system
resources:
  - ../../../deployment
nameSuffix: -shard1
labels:
  - pairs: {app.kubernetes.io/name: helm-remediator-shard1}
    includeSelectors: true
patches:
  - target: {kind: Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --watch-label-selector=sharding.fluxcd.io/key=shard1
