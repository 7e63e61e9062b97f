# Flux's default policies admit events only from Flux's own namespace. This policy also admits helm-remediator's.
# Leave it out if flux-system has no other NetworkPolicy. On its own, it would shut out Flux's own controllers.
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
