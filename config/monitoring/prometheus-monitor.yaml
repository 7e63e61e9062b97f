apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: helm-remediator
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: helm-remediator
  podMetricsEndpoints:
    - port: http-prom
