# The controller alone. config/default adds all else, and a further shard starts from here.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
configurations:
  - images.yaml
