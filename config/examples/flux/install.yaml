# Put in your own repository, tag and image.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: helm-remediator
  namespace: flux-system
spec:
  interval: 1h
  url: https://git.example.com/platform/helm-remediator.git
  ref: {tag: v0.1.0}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: helm-remediator
  namespace: flux-system
spec:
  interval: 1h
  sourceRef: {kind: GitRepository, name: helm-remediator}
  # With Flux's multi-tenancy lockdown, use ./config/lockdown, and add serviceAccountName: kustomize-controller.
  path: ./config/default
  prune: true
  wait: true
  images:
    - {name: helm-remediator, newName: registry.example.com/helm-remediator, newTag: 0.1.0}
  patches:
    - target: {kind: Deployment, name: helm-remediator}
      patch: |
        - op: add
          path: /spec/template/spec/containers/0/args/-
          value: --events-addr=http://notification-controller.flux-system/
