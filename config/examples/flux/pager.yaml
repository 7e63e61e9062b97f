# PagerDuty keeps one incident for each release. An error opens it, and any other event that is sent resolves it.
apiVersion: notification.toolkit.fluxcd.io/v1beta3
kind: Provider
metadata:
  name: pager
  namespace: apps
spec:
  type: pagerduty
  address: https://events.pagerduty.com
  channel: YOUR-INTEGRATION-KEY
---
apiVersion: notification.toolkit.fluxcd.io/v1beta3
kind: Alert
metadata:
  name: pager
  namespace: apps
spec:
  providerRef: {name: pager}
  eventSeverity: error
  eventSources:
    - {kind: HelmRelease, name: "*"}
---
# This Alert lists the events that may resolve an incident.
# Without the list, helm-controller's "rollback succeeded" would resolve the incident of a plan that waits.
apiVersion: notification.toolkit.fluxcd.io/v1beta3
kind: Alert
metadata:
  name: pager-progress
  namespace: apps
spec:
  providerRef: {name: pager}
  eventSeverity: info
  eventSources:
    - {kind: HelmRelease, name: "*"}
  inclusionList:
    - "^Plan \\w+ (succeeded|is superseded)"
    - "^Helm (install|upgrade) succeeded"
