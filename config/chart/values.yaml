# The controller and its movers run this one image. None is published: build and push your own.
image:
  repository: helm-remediator
  tag: dev
  digest: ""
  pullPolicy: IfNotPresent
# For the controller's pod, as in [{name: registry}]. Movers have mover.pullSecrets.
imagePullSecrets: []

# One replica leads, and the others stand by.
replicas: 1
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 1Gi}
nodeSelector: {}
tolerations: []
affinity: {}

# The URL of notification-controller, as in http://notification-controller.flux-system/
eventsAddr: ""
# More flags for the controller, as in [--step-timeout=10m]
extraArgs: []

mover:
  # If set, each replaces the whole default: requests of {cpu: 100m, memory: 128Mi}, limits of {memory: 1Gi}.
  requests: {}
  limits: {}
  # These three are added to those of the claim's consumer.
  nodeSelector: {}
  # As key[=value][:effect].
  tolerations: []
  # Names of Secrets in the claim's namespace, on the claim's cluster.
  pullSecrets: []

# For Flux's multi-tenancy lockdown: releases are repaired only as their own service accounts.
lockdown:
  enabled: false
  # As in helm-controller's --default-service-account.
  defaultServiceAccount: default

# Lets the controller recreate RoleBindings and ClusterRoleBindings, and so bind any role.
rbacObjects: false

# Lets it repair objects of any kind: custom resources, their definitions' stored versions, any hook.
allKinds: false

# Lets it ask for service accounts' tokens, for releases with spec.kubeConfig.configMapRef.
workloadIdentity: false

# A PodMonitor and alert rules. Needs the Prometheus Operator's CRDs.
monitoring:
  enabled: false
  # Labels by which your Prometheus selects them.
  labels: {}
