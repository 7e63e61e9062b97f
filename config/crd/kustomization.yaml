apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - bases/helm-remediator.dev_remediations.yaml
# Pruning the CRD would delete every Remediation, and with them the snapshots.
commonAnnotations:
  kustomize.toolkit.fluxcd.io/prune: disabled
