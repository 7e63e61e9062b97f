global:
  # Takes the place of the registry in image.repository, as for a mirror.
  imageRegistry: ""
  # global.imagePullSecrets and global.priorityClassName are defaults for those below, and global.rbac.create=false turns rbac.create off.

# The controller and its movers run this one image.
image:
  repository: helm-remediator
  # By default, the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
# For the controller's pod, as in [{name: registry}]. Movers have mover.pullSecrets.
imagePullSecrets: []

# The pods' app.kubernetes.io/name, and the start of every object's name. The second is by default the first.
nameOverride: ""
fullnameOverride: ""

# Make plans and events, and change nothing else. Needs Kubernetes 1.30.
diagnoseOnly: false
# Start no plan, and let those that are running finish.
paused: false
# The only remedies that may run, whatever the annotations say. Empty permits all.
permittedRemedies: []

# If false, serve only the HelmReleases of the chart's namespace, with rights only there and in targetNamespaces.
watchAllNamespaces: true
targetNamespaces: []
# Values of sharding.fluxcd.io/key. Each gets a controller, beside the one for releases with no such label.
shards: []

# For Flux's multi-tenancy lockdown: releases are repaired only as their own service accounts.
lockdown:
  enabled: false
  # As in helm-controller's --default-service-account.
  defaultServiceAccount: default

# The URL of notification-controller, as in http://notification-controller.flux-system/
eventsAddr: ""
# Serve /debug/pprof beside the metrics, with no authentication.
pprof: false
# More flags for the controller, as in [--step-timeout=10m]
extraArgs: []

mover:
  # If set, each replaces the whole default: requests of {cpu: 100m, memory: 128Mi}, limits of {memory: 1Gi}.
  requests: {}
  limits: {}
  labels: {}
  annotations: {}
  # By default, that of the claim's consumer.
  priorityClassName: ""
  # If false, movers run only as the consumer's user.
  allowRoot: true
  # These three are added to those of the claim's consumer.
  nodeSelector: {}
  # As key[=value][:effect].
  tolerations: []
  # Names of Secrets in the claim's namespace, on the claim's cluster.
  pullSecrets: []

crds:
  # Turn it off in a second installation: only one release can own the CRD.
  enabled: true
rbac:
  # If false, no role or binding is made.
  create: true
serviceAccount:
  create: true
  # By default, the chart's full name.
  name: ""
  annotations: {}
# Lets the controller recreate RoleBindings and ClusterRoleBindings, and so bind any role.
rbacObjects: false
# Lets it repair objects of any kind: custom resources, their definitions' stored versions, any hook.
allKinds: false
# Lets it ask for service accounts' tokens, for releases with spec.kubeConfig.configMapRef.
workloadIdentity: false
# An admission policy that limits who may give consent and proves who has, and a role for whoever is on call. Needs Kubernetes 1.30.
approvers:
  enabled: false

# One replica of each shard leads, and the others stand by.
replicas: 1
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 1Gi}
# As in a pod: for a proxy [{name: HTTPS_PROXY, value: ...}], for a CA a further file in /etc/ssl/certs.
env: []
volumes: []
volumeMounts: []
hostAliases: []
dnsConfig: {}
deploymentLabels: {}
deploymentAnnotations: {}
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
# Yours are merged with these two. null takes a field out, as for a cluster that assigns the user.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
# Without minAvailable or maxUnavailable, one pod of each shard may be missing.
podDisruptionBudget:
  enabled: false

# Admits only these peers to the metrics.
networkPolicy:
  enabled: false
  from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

# A PodMonitor and alert rules. Needs the Prometheus Operator's CRDs.
monitoring:
  enabled: false
  # Labels by which your Prometheus selects them.
  labels: {}
