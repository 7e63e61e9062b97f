- op: add
  path: /rules/-
  value:
    apiGroups: ["*"]
    resources: ["*"]
    verbs: [get, list, watch, create, update, patch, delete]
