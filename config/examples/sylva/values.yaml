# Add this to the management cluster's environment values, with your own repository, tag and image.
# This has not been run on Sylva.
source_templates:
  helm-remediator:
    kind: GitRepository
    spec:
      url: https://git.example.com/platform/helm-remediator.git
      ref: {tag: v0.1.0}

units:
  helm-remediator:
    info:
      description: repairs HelmReleases that are stuck on an immutable field
    enabled: true
    # The unit leaves out base-deps, so that a stalled release cannot keep helm-remediator from being installed.
    unit_templates: []
    repo: helm-remediator
    helmrelease_spec:
      chart:
        spec:
          chart: config/chart
          reconcileStrategy: Revision # The version in Chart.yaml never changes in Git.
      targetNamespace: helm-remediator-system
      install:
        createNamespace: true
      values:
        image:
          repository: registry.example.com/helm-remediator
          tag: 0.1.0

  # These alerts cover the releases of all clusters. They are a separate unit, so that the controller does not wait for Prometheus.
  helm-remediator-alerts:
    info:
      description: has Prometheus scrape helm-remediator, and alert when a release needs a person
    enabled: true
    enabled_conditions:
      - '{{ tuple . "monitoring" | include "unit-enabled" }}'
    unit_templates: []
    depends_on:
      helm-remediator: true
      monitoring-crd: true
    repo: helm-remediator
    kustomization_spec:
      path: ./config/monitoring
      wait: false

  harbor:
    annotations:
      helm-remediator.dev/allow: migrate-pvc=harbor-*, switch-strategy, orphan-statefulset
