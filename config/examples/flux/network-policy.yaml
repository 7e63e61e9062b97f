# Flux's default policies admit events only from its own namespace.
# Leave this out if flux-system has no NetworkPolicy: alone, it would shut out Flux's own controllers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: allow-helm-remediator-events
  namespace: flux-system
spec:
  podSelector:
    matchLabels: {app: notification-controller}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: helm-remediator-system}
      ports:
        - {port: 9090, protocol: TCP}
