apiVersion: v1
kind: Namespace
metadata:
  name: helm-remediator-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
