# Takes the place of the role's rules in config/default.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: helm-remediator
rules:
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    verbs: [get, list, watch]
  # To see whether a namespace that an upgrade drops is empty, and what a release waits for.
  - apiGroups: [kustomize.toolkit.fluxcd.io]
    resources: [kustomizations]
    verbs: [get, list]
  - apiGroups: [helm-remediator.dev]
    resources: [remediations]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [helm-remediator.dev]
    resources: [remediations/status]
    verbs: [update]
  # list is to see why a pod does not start.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, list]
  # The first two hold the way to other clusters.
  - apiGroups: [""]
    resources: [secrets, configmaps, persistentvolumes, namespaces]
    verbs: [get]
  # To see whether the installation that a plan belongs to is still there.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  # To follow helm-controller's flags, such as --default-service-account.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [ipaddresses]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list]
