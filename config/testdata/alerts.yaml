# For promtool test rules. expectAlerts writes rules.yaml.
rule_files: [rules.yaml]
tests:
  - name: a plan is left waiting, through a restart and a change of reason
    interval: 1m
    input_series:
      - series: helm_remediator_needs_attention{release_namespace="apps", release="harbor", reason="Blocked", pod="a"}
        values: 1x19 stale
      - series: helm_remediator_needs_attention{release_namespace="apps", release="harbor", reason="AwaitingApproval", pod="b"}
        values: _x20 1x15 stale
      - series: helm_remediator_needs_attention{release_namespace="apps", release="approved-soon", reason="AwaitingApproval"}
        values: 1x10 stale
    alert_rule_test:
      - {eval_time: 29m, alertname: HelmRemediatorPlanWaiting}
      - eval_time: 31m
        alertname: HelmRemediatorPlanWaiting
        exp_alerts:
          - exp_labels: {severity: warning, release_namespace: apps, release: harbor}
            exp_annotations:
              summary: The plan for apps/harbor awaits approval or is blocked.
              description: "See: kubectl get remediations -n apps"
      - {eval_time: 31m, alertname: HelmRemediatorRunStuck}
      - {eval_time: 31m, alertname: HelmRemediatorRunFailed}
      - {eval_time: 37m, alertname: HelmRemediatorPlanWaiting}

  - name: two replicas report a stuck run, which then fails, and the release recovers
    interval: 1m
    input_series:
      - series: helm_remediator_needs_attention{release_namespace="apps", release="harbor", reason="Stuck", pod="a"}
        values: 1x4 stale
      - series: helm_remediator_needs_attention{release_namespace="apps", release="harbor", reason="Stuck", pod="b"}
        values: 1x4 stale
      - series: helm_remediator_needs_attention{release_namespace="apps", release="harbor", reason="Failed", pod="a"}
        values: _x5 1x40 stale
    alert_rule_test:
      - {eval_time: 1m, alertname: HelmRemediatorRunStuck}
      - eval_time: 3m
        alertname: HelmRemediatorRunStuck
        exp_alerts:
          - exp_labels: {severity: critical, release_namespace: apps, release: harbor}
            exp_annotations:
              summary: The repair of apps/harbor is stuck, and its application may be down.
              description: "See: kubectl get remediations -n apps"
      - {eval_time: 3m, alertname: HelmRemediatorRunFailed}
      - {eval_time: 5m, alertname: HelmRemediatorRunStuck}
      - eval_time: 5m
        alertname: HelmRemediatorRunFailed
        exp_alerts:
          - exp_labels: {severity: warning, release_namespace: apps, release: harbor}
            exp_annotations:
              summary: The repair of apps/harbor failed or was aborted, and the release has not been Ready since.
              description: "See: kubectl get remediations -n apps"
      - {eval_time: 44m, alertname: HelmRemediatorPlanWaiting}
      - {eval_time: 47m, alertname: HelmRemediatorRunFailed}

  - name: an outage, and a cluster that does not answer
    interval: 1m
    input_series:
      - series: helm_remediator_needs_attention{release_namespace="apps", release="harbor", reason="Outage"}
        values: 1x5 stale
      - series: helm_remediator_needs_attention{release_namespace="edge", release="harbor", reason="ClusterUnreachable"}
        values: 1x20
    alert_rule_test:
      - eval_time: 3m
        alertname: HelmRemediatorApplicationDown
        exp_alerts:
          - exp_labels: {severity: critical, release_namespace: apps, release: harbor, reason: Outage}
            exp_annotations:
              summary: "The application of apps/harbor is down, or waits to be stopped or started: Outage."
              description: "See: helm-remediator status harbor -n apps"
      - {eval_time: 9m, alertname: HelmRemediatorNeedsAttention}
      - eval_time: 11m
        alertname: HelmRemediatorNeedsAttention
        exp_alerts:
          - exp_labels: {severity: warning, release_namespace: edge, release: harbor, reason: ClusterUnreachable}
            exp_annotations:
              summary: "edge/harbor needs a person: ClusterUnreachable."
              description: "See: helm-remediator status harbor -n edge"

  - name: beside one that waits for its window, a plan runs for hours, and then the controller goes away
    interval: 1m
    input_series:
      - series: helm_remediator_plans{phase="Running"}
        values: 1x9 2x380 stale
      - series: helm_remediator_awaiting_window
        values: 1x390 stale
      - series: helm_remediator_plans{phase="Succeeded"}
        values: 3x390 stale
    alert_rule_test:
      - {eval_time: 365m, alertname: HelmRemediatorRunLong}
      - eval_time: 375m
        alertname: HelmRemediatorRunLong
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Plans have been running for six hours without a break.
              description: "See: kubectl get remediations -A"
      - {eval_time: 395m, alertname: HelmRemediatorDown}
      - eval_time: 405m
        alertname: HelmRemediatorDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The controller is down or not scraped, so no other alert of its can fire.
              description: "A Running plan stands still until it is back. See: kubectl get remediations -A"
