# What has no namespace, charts, which Flux keeps beside their source, and helm-controller's Deployment.
# Without the right to patch volumes, migrations are Blocked and all else works.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: helm-remediator-volumes
rules:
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
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [source.toolkit.fluxcd.io]
    resources: [helmcharts, ocirepositories, externalartifacts]
    verbs: [get]
  # To follow helm-controller's flags. Other Deployments of other namespaces stay closed, and so do its shards.
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [helm-controller]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: helm-remediator-volumes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: helm-remediator-volumes}
subjects:
  - {kind: ServiceAccount, name: helm-remediator}
