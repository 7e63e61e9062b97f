# Add this to a workload cluster's values. It installs nothing, because the controller on the management cluster
# serves this cluster's HelmReleases. This cluster's nodes must be able to pull the image, to copy volumes.
# This has not been run on Sylva.
units:
  harbor:
    annotations:
      helm-remediator.dev/allow: migrate-pvc=harbor-*, switch-strategy, orphan-statefulset
      helm-remediator.dev/window: Sat,Sun 02:00-05:00 Europe/Paris
