# For promtool test rules. expectAlerts writes rules.yaml.
rule_files: [rules.yaml]
tests:
  - name: the second shard is down and comes back, and then the main one is down
    interval: 1m
    input_series:
      - series: helm_remediator_info{selector="!sharding.fluxcd.io/key", version="v1"}
        values: 1x39 stale
      - series: helm_remediator_plans{phase="Running", pod="main"}
        values: 0x39 stale
      - series: helm_remediator_info{selector="sharding.fluxcd.io/key=shard1", version="v1"}
        values: 1x14 stale _x14 1x30
      - series: helm_remediator_plans{phase="Running", pod="shard1"}
        values: 0x14 stale _x14 0x30
    alert_rule_test:
      - {eval_time: 14m, alertname: HelmRemediatorShardDown}
      - {eval_time: 24m, alertname: HelmRemediatorShardDown}
      - eval_time: 26m
        alertname: HelmRemediatorShardDown
        exp_alerts:
          - exp_labels: {severity: warning, selector: sharding.fluxcd.io/key=shard1}
            exp_annotations:
              summary: The controller for sharding.fluxcd.io/key=shard1 is down or not scraped.
      - {eval_time: 26m, alertname: HelmRemediatorDown}
      - {eval_time: 35m, alertname: HelmRemediatorShardDown}
      - eval_time: 51m
        alertname: HelmRemediatorShardDown
        exp_alerts:
          - exp_labels: {severity: warning, selector: "!sharding.fluxcd.io/key"}
            exp_annotations:
              summary: The controller for !sharding.fluxcd.io/key is down or not scraped.
      - {eval_time: 51m, alertname: HelmRemediatorDown}
