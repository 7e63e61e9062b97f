- op: add
  path: /rules/-
  value:
    apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [impersonate]
# To see whether an object that is to be adopted still has another release.
- op: add
  path: /rules/-
  value:
    apiGroups: [""]
    resources: [secrets]
    verbs: [list]
