- op: add
  path: /rules/-
  value:
    apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get]
- op: add
  path: /rules/-
  value:
    apiGroups: [""]
    resources: [serviceaccounts/token]
    verbs: [create]
