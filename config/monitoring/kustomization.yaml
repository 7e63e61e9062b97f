# Needs the Prometheus Operator's CRDs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: helm-remediator-system
resources:
  - prometheus-monitor.yaml
  - prometheus-rules.yaml
