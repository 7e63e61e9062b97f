apiVersion: notification.toolkit.fluxcd.io/v1beta3
kind: Provider
metadata:
  name: helm-remediator
  namespace: apps
spec:
  type: slack
  # A Secret with the webhook's URL under the key address.
  secretRef: {name: slack-webhook}
---
# All that needs a person is an error, whatever its reason.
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
  # An Alert cannot select by sender. This leaves out helm-controller's failures, with their diffs.
  exclusionList:
    - "^Helm "
---
# A plan that starts, and its good end.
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
