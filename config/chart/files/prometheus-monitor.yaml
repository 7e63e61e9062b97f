apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: helm-remediator
spec:
  selector:
    matchLabels:
      app.kubernetes.io/part-of: helm-remediator
  podMetricsEndpoints:
    - port: http-prom
