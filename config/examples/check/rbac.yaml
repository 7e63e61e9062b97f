# An account for `helm-remediator check`. A dry run needs the verbs of the real write, so the policy at the end
# refuses the account everything but dry runs. It can still read every Secret: Helm's storage is in those.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: helm-remediator-check
  namespace: flux-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: helm-remediator-check
rules:
  - apiGroups: [helm.toolkit.fluxcd.io, helm-remediator.dev]
    resources: [helmreleases, remediations]
    verbs: [get, list]
  - apiGroups: [source.toolkit.fluxcd.io]
    resources: [helmrepositories, ocirepositories, gitrepositories, helmcharts]
    verbs: [get, list]
  # The kinds with immutable fields. update is for releases with spec.upgrade.force.
  # Add any other kind that you want checked: those that cannot be read are listed as not checked.
  - apiGroups: [""]
    resources: [services, persistentvolumeclaims, configmaps, secrets, resourcequotas, pods]
    verbs: [get, list, create, update, patch]
  # Reading Deployments also serves to follow helm-controller's flags.
  - apiGroups: [apps, batch]
    resources: [deployments, statefulsets, daemonsets, replicasets, jobs, cronjobs]
    verbs: [get, list, create, update, patch]
  - apiGroups: [storage.k8s.io, scheduling.k8s.io, networking.k8s.io, discovery.k8s.io, node.k8s.io, resource.k8s.io]
    resources: [storageclasses, csidrivers, priorityclasses, ingressclasses, ingresses, endpointslices, runtimeclasses, resourceclaimtemplates]
    verbs: [get, list, create, update, patch]
  # What a remedy looks at.
  - apiGroups: [""]
    resources: [persistentvolumes, namespaces, endpoints]
    verbs: [get]
  - apiGroups: [networking.k8s.io]
    resources: [ipaddresses]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list]
  # A dry run of a binding would need every right that it grants, so these are only read. One whose role changes is reported as blocked.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings, clusterrolebindings]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: helm-remediator-check
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: helm-remediator-check}
subjects:
  - {kind: ServiceAccount, name: helm-remediator-check, namespace: flux-system}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: helm-remediator-check
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*"]}
  matchConditions:
    - name: account
      expression: request.userInfo.username == 'system:serviceaccount:flux-system:helm-remediator-check'
  validations:
    - expression: has(request.dryRun) && request.dryRun
      message: this account may only make dry runs
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: helm-remediator-check
spec:
  policyName: helm-remediator-check
  validationActions: [Deny]
