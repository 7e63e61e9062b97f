# This is an account for `helm-remediator check`. A dry run needs the same rights as the real write, so the account
# has rights to write. The policy at the end of this file then refuses all its writes except dry runs.
# The account can still read everything, including every Secret. docs/check-ci.md explains how to use it.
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
  # check finds Flux's objects by listing them, and looks into a namespace or a CRD that would be deleted.
  # Never allow another verb on "*". Even get would open nodes/proxy and pods/exec, and no policy stops those.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [list]
  # check dry-runs the kinds from here on. The verb update is needed for releases with spec.upgrade.force.
  - apiGroups: [helm.toolkit.fluxcd.io, kustomize.toolkit.fluxcd.io, source.toolkit.fluxcd.io, source.extensions.fluxcd.io]
    resources: [helmreleases, kustomizations, gitrepositories, ocirepositories, helmrepositories, helmcharts, buckets, externalartifacts, artifactgenerators]
    verbs: [get, create, update, patch]
  - apiGroups: [notification.toolkit.fluxcd.io, image.toolkit.fluxcd.io]
    resources: [alerts, providers, receivers, imagerepositories, imagepolicies, imageupdateautomations]
    verbs: [get, create, update, patch]
  - apiGroups: [""]
    resources: [namespaces, services, endpoints, persistentvolumeclaims, persistentvolumes, configmaps, secrets, serviceaccounts, resourcequotas, limitranges, pods]
    verbs: [get, create, update, patch]
  - apiGroups: [apps, batch, autoscaling, policy]
    resources: [deployments, statefulsets, daemonsets, replicasets, jobs, cronjobs, horizontalpodautoscalers, poddisruptionbudgets]
    verbs: [get, create, update, patch]
  - apiGroups: [networking.k8s.io, discovery.k8s.io]
    resources: [ingresses, ingressclasses, networkpolicies, endpointslices]
    verbs: [get, create, update, patch]
  - apiGroups: [storage.k8s.io, scheduling.k8s.io, node.k8s.io, resource.k8s.io]
    resources: [storageclasses, csidrivers, priorityclasses, runtimeclasses, resourceclaimtemplates, deviceclasses]
    verbs: [get, create, update, patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses]
    verbs: [list]
  - apiGroups: [apiextensions.k8s.io, apiregistration.k8s.io]
    resources: [customresourcedefinitions, apiservices]
    verbs: [get, create, update, patch]
  # Add a rule like this for the custom kinds in your repository and your charts.
  # - apiGroups: [cert-manager.io]
  #   resources: [certificates, issuers, clusterissuers]
  #   verbs: [get, create, update, patch]

  # check reads these kinds to find out whether a repair would work.
  - apiGroups: [helm-remediator.dev, networking.k8s.io]
    resources: [remediations, ipaddresses]
    verbs: [get]
  # A dry run of a role or a binding would need every right that it grants, so the account may only read them.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, clusterroles, rolebindings, clusterrolebindings]
    verbs: [get]
  # Never let the account write in this group. No policy applies to policies, so it could take away its own.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings, mutatingadmissionpolicies, mutatingadmissionpolicybindings,
      validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [get]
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
      - {apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*/*"]}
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
