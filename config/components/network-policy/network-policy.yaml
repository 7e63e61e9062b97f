# A kubelet's probes need no rule. What goes out is not limited: the releases' clusters may be anywhere.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: helm-remediator
  namespace: helm-remediator-system
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: helm-remediator}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - {port: http-prom, protocol: TCP}
