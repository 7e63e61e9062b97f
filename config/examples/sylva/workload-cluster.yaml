# Add to a workload cluster's values. Its HelmReleases are on the management cluster, whose controller serves them,
# so nothing is installed here. Its nodes must be able to pull the image, for the movers.
# This has not been run on Sylva.
units:
  harbor:
    annotations:
      helm-remediator.dev/allow: migrate-pvc=harbor-*, switch-strategy, orphan-statefulset
      helm-remediator.dev/window: Sat,Sun 02:00-05:00 Europe/Paris
