# Makes `images:` rewrite the mover's image too, here and in every kustomization built on this one.
# A path to the env value would also rewrite the variables of your other Deployments.
images:
  - kind: Deployment
    path: spec/template/metadata/annotations/helm-remediator.dev\/mover-image
