# A dry run needs the verbs of the real write, so the policy below refuses the account all but dry runs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: helm-remediator-diagnose
rules:
  # update is for a release with spec.upgrade.force.
  - apiGroups: [""]
    resources: [services, persistentvolumeclaims, configmaps, secrets, resourcequotas, pods]
    verbs: [get, list, create, update, patch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets, replicasets, controllerrevisions]
    verbs: [get, list, create, update, patch]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get, list, create, update, patch]
  - apiGroups: [storage.k8s.io, scheduling.k8s.io, networking.k8s.io, discovery.k8s.io, node.k8s.io, resource.k8s.io]
    resources: [storageclasses, csidrivers, priorityclasses, ingressclasses, ingresses, endpointslices, runtimeclasses, resourceclaimtemplates]
    verbs: [get, list, create, update, patch]
  - apiGroups: [policy, autoscaling]
    resources: [poddisruptionbudgets, horizontalpodautoscalers]
    verbs: [get, create, patch]
  - apiGroups: [""]
    resources: [endpoints, serviceaccounts]
    verbs: [get]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings, clusterrolebindings]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: helm-remediator-diagnose
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: helm-remediator-diagnose}
subjects:
  - {kind: ServiceAccount, name: helm-remediator}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: helm-remediator-diagnose
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*/*"]}
    excludeResourceRules:
      - {apiGroups: [helm-remediator.dev, coordination.k8s.io], apiVersions: ["*"], operations: ["*"], resources: ["*/*"]}
      - {apiGroups: [""], apiVersions: ["*"], operations: ["*"], resources: [events, serviceaccounts/token]}
  matchConditions:
    # In whichever namespace it is installed.
    - name: account
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:helm-remediator$')
  validations:
    - expression: has(request.dryRun) && request.dryRun
      message: this installation only diagnoses, and may make nothing but dry runs
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: helm-remediator-diagnose
spec:
  policyName: helm-remediator-diagnose
  validationActions: [Deny]
