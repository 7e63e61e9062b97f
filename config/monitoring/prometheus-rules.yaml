# Without the Prometheus Operator, use what is under spec as a rule file.
# max() keeps one alert going across replicas and restarts.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: helm-remediator
spec:
  groups:
    - name: helm-remediator
      rules:
        - alert: HelmRemediatorPlanWaiting
          expr: max by (release_namespace, release) (helm_remediator_needs_attention{reason=~"AwaitingApproval|Blocked"}) == 1
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "The plan for {{ $labels.release_namespace }}/{{ $labels.release }} awaits approval or is blocked."
            description: "See: kubectl get remediations -n {{ $labels.release_namespace }}"
        - alert: HelmRemediatorRunStuck
          expr: max by (release_namespace, release) (helm_remediator_needs_attention{reason="Stuck"}) == 1
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "The repair of {{ $labels.release_namespace }}/{{ $labels.release }} is stuck, and its application may be down."
            description: "See: kubectl get remediations -n {{ $labels.release_namespace }}"
        - alert: HelmRemediatorRunFailed
          expr: max by (release_namespace, release) (helm_remediator_needs_attention{reason=~"Failed|Aborted"}) == 1
          labels: {severity: warning}
          annotations:
            summary: "The repair of {{ $labels.release_namespace }}/{{ $labels.release }} failed or was aborted, and the release has not been Ready since."
            description: "See: kubectl get remediations -n {{ $labels.release_namespace }}"
        - alert: HelmRemediatorApplicationDown
          expr: max by (release_namespace, release, reason) (helm_remediator_needs_attention{reason=~"Outage|ActionNeeded"}) == 1
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "The application of {{ $labels.release_namespace }}/{{ $labels.release }} is down, or waits to be stopped or started: {{ $labels.reason }}."
            description: "See: helm-remediator status {{ $labels.release }} -n {{ $labels.release_namespace }}"
        - alert: HelmRemediatorNeedsAttention
          expr: max by (release_namespace, release, reason) (helm_remediator_needs_attention{reason=~"UninstallArmed|ClusterUnreachable|RollbackRefused|InvalidAnnotation|LeftAlone"}) == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.release_namespace }}/{{ $labels.release }} needs a person: {{ $labels.reason }}."
            description: "See: helm-remediator status {{ $labels.release }} -n {{ $labels.release_namespace }}"
        # Neither a copy that makes progress nor the wait for Flux has a time limit.
        - alert: HelmRemediatorRunLong
          expr: max(helm_remediator_plans{phase="Running"} - ignoring (phase) helm_remediator_awaiting_window) > 0
          for: 6h
          labels: {severity: warning}
          annotations:
            summary: Plans have been running for six hours without a break.
            description: "See: kubectl get remediations -A"
        - alert: HelmRemediatorDown
          expr: absent(helm_remediator_plans)
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The controller is down or not scraped, so no other alert of its can fire.
            description: "A Running plan stands still until it is back. See: kubectl get remediations -A"
