# Each shard needs its own rule, because nothing else tells Prometheus which shards should exist.
- op: add
  path: /spec/groups/0/rules/-
  value:
    alert: HelmRemediatorShardDown
    expr: absent(helm_remediator_info{selector="!sharding.fluxcd.io/key"})
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "The controller for {{ $labels.selector }} is down or not scraped."
- op: add
  path: /spec/groups/0/rules/-
  value:
    alert: HelmRemediatorShardDown
    expr: absent(helm_remediator_info{selector="sharding.fluxcd.io/key=shard1"})
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "The controller for {{ $labels.selector }} is down or not scraped."
