global:
  # Replaces the registry in image.repository. Use it for a mirror.
  imageRegistry: ""
  # A parent chart may also set global.imagePullSecrets and global.priorityClassName, which are defaults for
  # the values of those names below. Setting global.rbac.create to false turns rbac.create off.

# The image of the controller, and of the movers, which are the pods that copy volumes.
image:
  repository: helm-remediator
  # If empty, the chart's appVersion is used.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
# Pull secrets for the controller's pod, such as [{name: registry}]. For movers, set mover.pullSecrets.
imagePullSecrets: []

# Sets the pods' label app.kubernetes.io/name.
nameOverride: ""
# Sets the start of every object's name. If empty, the value of that label is used.
fullnameOverride: ""

# If true, the controller only makes plans and events, and repairs nothing. This needs Kubernetes 1.30.
diagnoseOnly: false
# If true, the controller finishes the plans that are running, and starts no other.
paused: false
# The only remedies that may run, whatever the annotations say. An empty list permits all remedies.
permittedRemedies: []

# If false, the controller serves only the HelmReleases in its own namespace.
watchAllNamespaces: true
# Other namespaces in which such a controller may repair. List those that its releases install into.
targetNamespaces: []
# The shards of helm-controller, as values of the label sharding.fluxcd.io/key. Each shard gets a controller of
# its own. The main controller then serves only the releases without that label.
shards: []

# Enable this with Flux's multi-tenancy lockdown. Each release is then repaired only with the rights of its own
# service account.
lockdown:
  enabled: false
  # The account for releases that name none. Set it to helm-controller's --default-service-account.
  defaultServiceAccount: default

# To send events to Flux's notification-controller, set its URL, such as http://notification-controller.flux-system/
eventsAddr: ""
# If true, the metrics port also serves /debug/pprof, without authentication.
pprof: false
# More flags for the controller, such as [--step-timeout=10m]
extraArgs: []

# Settings for movers. A mover copies a claim's volume, beside the workload that uses the claim.
mover:
  # The default requests are {cpu: 100m, memory: 128Mi}, and the default limits are {memory: 1Gi}.
  # A map that you set replaces its default completely.
  requests: {}
  limits: {}
  labels: {}
  annotations: {}
  # If empty, a mover gets the workload's priority class.
  priorityClassName: ""
  # If false, a mover never runs as root. It runs as the workload's user.
  allowRoot: true
  # The node selector, tolerations and pull secrets below are added to the workload's own.
  nodeSelector: {}
  # Write each toleration as key[=value][:effect].
  tolerations: []
  # These Secrets must exist in the claim's namespace, on the claim's cluster.
  pullSecrets: []

crds:
  # Set this to false in a second installation, because only one Helm release can own the CRD.
  enabled: true
rbac:
  # If false, the chart creates no roles or bindings.
  create: true
serviceAccount:
  create: true
  # If empty, the account is named like the chart's other objects.
  name: ""
  annotations: {}
# Lets the controller recreate RoleBindings and ClusterRoleBindings. This gives it the right to bind any role.
rbacObjects: false
# Lets the controller repair objects of any kind, including custom resources, CRDs and all hooks.
allKinds: false
# Lets the controller ask for service accounts' tokens. Releases with spec.kubeConfig.configMapRef need that.
workloadIdentity: false
# Adds admission policies that limit who may approve a plan and prove who did, and a role for people on call.
# This needs Kubernetes 1.30.
approvers:
  enabled: false

# The number of pods for each shard. One of them is the leader, and the others wait to take over.
replicas: 1
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 1Gi}
# The next values go into the controller's pod as they are. For a proxy, set HTTPS_PROXY in env.
# For your own CA, mount its certificate as one more file in /etc/ssl/certs.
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
# Your settings are merged into these two security contexts. To remove a field, set it to null. For example,
# remove runAsUser if your cluster assigns user IDs.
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
# You can add minAvailable or maxUnavailable. By default, one pod of each shard may be unavailable.
podDisruptionBudget:
  enabled: false

# Adds a NetworkPolicy that lets only the peers under "from" reach the metrics port.
networkPolicy:
  enabled: false
  from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

# Adds a PodMonitor and alert rules. This needs the Prometheus Operator's CRDs.
monitoring:
  enabled: false
  # The labels by which your Prometheus selects those two objects.
  labels: {}
