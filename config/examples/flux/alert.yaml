apiVersion: notification.toolkit.fluxcd.io/v1beta3
kind: Provider
metadata:
  name: helm-remediator
  namespace: apps
spec:
  type: slack
  # This Secret holds the webhook's URL under the key "address".
  secretRef: {name: slack-webhook}
---
# This Alert sends everything that needs a person. helm-remediator gives all such events the severity error.
apiVersion: notification.toolkit.fluxcd.io/v1beta3
kind: Alert
metadata:
  name: helm-remediator
  namespace: apps
spec:
  providerRef: {name: helm-remediator}
  eventSeverity: error
  eventSources:
    - {kind: HelmRelease, name: "*"}
  # An Alert cannot select by sender. This pattern leaves out helm-controller's own failures and their long diffs.
  exclusionList:
    - "^Helm "
---
# This Alert tells you when a plan starts, and when it succeeds.
apiVersion: notification.toolkit.fluxcd.io/v1beta3
kind: Alert
metadata:
  name: helm-remediator-progress
  namespace: apps
spec:
  providerRef: {name: helm-remediator}
  eventSeverity: info
  eventSources:
    - {kind: HelmRelease, name: "*"}
  inclusionList:
    - "^Plan \\w+ (is allowed by|succeeded|has had Flux retry)"
    - "^Plan \\w+ is ready: [a-z, -]+\\.$"
