# Added to the built-in view, edit and admin roles. Only the controller creates a Remediation or writes its status.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: helm-remediator-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [helm-remediator.dev]
    resources: [remediations]
    verbs: [get, list, watch]
---
# patch aborts a plan, and delete permits another attempt.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: helm-remediator-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [helm-remediator.dev]
    resources: [remediations]
    verbs: [get, list, watch, patch, delete]
---
# Bind it to those who run plan or check and may not read Flux's namespace, so that those follow helm-controller's flags.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: helm-remediator-flux-flags
rules:
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [helm-controller]
    verbs: [get, list]
