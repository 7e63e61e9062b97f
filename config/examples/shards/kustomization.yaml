# The main controller, for releases with no shard, and a second one. For a third, copy shard1/.
# shard1/ takes no flag from the resource beside it: with lockdown or diagnose, add theirs to its patch.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../default
  - ../../monitoring
  - shard1
patches:
  - target: {kind: Deployment, labelSelector: app.kubernetes.io/name=helm-remediator}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --watch-label-selector=!sharding.fluxcd.io/key
  - target: {kind: PrometheusRule, name: helm-remediator}
    path: alerts.yaml
