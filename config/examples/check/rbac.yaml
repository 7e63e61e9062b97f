# This is an account for `helm-remediator check`. A dry run needs the same rights as the real write, so the account
# has rights to write. The policy at the end of this file then refuses all its writes except dry runs.
# The account can still read every Secret, because Helm stores its releases in Secrets.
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
  # These kinds have immutable fields. The verb update is needed for releases with spec.upgrade.force.
  # Add any other kind that you want checked. Objects that the account cannot read are listed as not checked.
  - apiGroups: [""]
    resources: [services, persistentvolumeclaims, configmaps, secrets, resourcequotas, pods]
    verbs: [get, list, create, update, patch]
  # check also reads helm-controller's Deployment, to learn its flags.
  - apiGroups: [apps, batch]
    resources: [deployments, statefulsets, daemonsets, replicasets, jobs, cronjobs]
    verbs: [get, list, create, update, patch]
  - apiGroups: [storage.k8s.io, scheduling.k8s.io, networking.k8s.io, discovery.k8s.io, node.k8s.io, resource.k8s.io]
    resources: [storageclasses, csidrivers, priorityclasses, ingressclasses, ingresses, endpointslices, runtimeclasses, resourceclaimtemplates]
    verbs: [get, list, create, update, patch]
  # check reads these kinds to find out whether a repair would work.
  - apiGroups: [""]
    resources: [persistentvolumes, namespaces, endpoints]
    verbs: [get]
  - apiGroups: [networking.k8s.io]
    resources: [ipaddresses]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list]
  # A dry run of a binding would need every right that the binding grants, so the account may only read bindings.
  # If a chart changes a binding's role, check reports the release as blocked.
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
