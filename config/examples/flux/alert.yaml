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
apiVersion: notification.toolkit.fluxcd.io/v1beta3
kind: Alert
metadata:
  name: helm-remediator
  namespace: apps
spec:
  providerRef: {name: helm-remediator}
  # With error, a plan that is ready for approval would not be sent.
  eventSeverity: info
  eventSources:
    - {kind: HelmRelease, name: "*"}
  # An Alert cannot select by sender. Without this list you get every step, and helm-controller's events too.
  inclusionList:
    - "^Plan [0-9a-z]+ "
    - "^Needs a person"
    - "through its operator"
    - "^The release was suspended for Remediation"
