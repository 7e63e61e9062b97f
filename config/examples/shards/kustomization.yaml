# This installs two controllers: the main one, for releases without a shard label, and one for shard1.
# To add another shard, copy shard1/.
# A shard does not inherit the main controller's flags. If you use lockdown or diagnose in place of default,
# add --default-service-account or --diagnose-only to the shard's patch.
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
