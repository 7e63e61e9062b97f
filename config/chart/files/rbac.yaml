apiVersion: v1
kind: ServiceAccount
metadata:
  name: helm-remediator
---
# What the controller does in its own name, whichever identity a release has.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: helm-remediator
rules:
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    verbs: [get, list, watch, patch]
  # To see what writes a release and waits for it, and to ask for its reconcile.
  - apiGroups: [kustomize.toolkit.fluxcd.io]
    resources: [kustomizations]
    verbs: [get, list, patch]
  - apiGroups: [helm-remediator.dev]
    resources: [remediations]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [helm-remediator.dev]
    resources: [remediations/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Snapshots, and the kubeconfigs of other clusters.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, update, patch]
  # To see whether a release's chart and values are still those that have failed.
  - apiGroups: [source.toolkit.fluxcd.io]
    resources: [helmcharts, ocirepositories, externalartifacts]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  # To see whether the installation that a plan belongs to is still there.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  # To follow helm-controller's flags, such as --default-service-account.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [impersonate]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [ipaddresses]
    verbs: [get]
  # To see whether a Service could be created again without the webhook behind it.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: helm-remediator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: helm-remediator}
subjects:
  - {kind: ServiceAccount, name: helm-remediator}
---
# What it needs to repair releases that name no service account.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: helm-remediator-repair
rules:
  # update is for the dry run of a release with spec.upgrade.force.
  - apiGroups: [""]
    resources: [services, persistentvolumeclaims, configmaps, secrets, resourcequotas]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets, replicasets, controllerrevisions]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csidrivers]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses, ingresses]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [get, list, watch, create, update, patch, delete]
  # create is for the dry runs that find a leftover field.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, create, patch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [get, create, patch]
  # create is for the dry run that asks whether a mover may run as root.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments/scale, statefulsets/scale, replicasets/scale]
    verbs: [patch]
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [get, list, create, patch]
  # The locks by which plans that share a claim or a workload take turns.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, delete]
  - apiGroups: [""]
    resources: [pods/log, endpoints, serviceaccounts]
    verbs: [get]
  # Optional: to ask a mover that stands by for its last pass, which shortens a migration's stop.
  - apiGroups: [""]
    resources: [pods/attach]
    verbs: [get, create]
  # Optional: to copy from a snapshot where a volume cannot be read while its application runs.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, create, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings, clusterrolebindings]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: helm-remediator-repair
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: helm-remediator-repair}
subjects:
  - {kind: ServiceAccount, name: helm-remediator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: helm-remediator-leader-election
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: helm-remediator-leader-election
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: helm-remediator-leader-election}
subjects:
  - {kind: ServiceAccount, name: helm-remediator}
