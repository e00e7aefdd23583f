# Prometheus alert rules for one installation. `runbook` names a section of the docs in this repository.
# Lag and age come from the cluster, so several processes report the same series: they are joined with max.
groups:
  - name: precedent
    rules:
      - alert: PrecedentAbsent
        expr: absent(precedent_build_info)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No precedent process is being scraped
          runbook: docs/operations.md#precedentabsent

      - alert: PrecedentLogDown
        expr: count(precedent_log_up == 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Processes that cannot reach the log: {{ $value }}"
          runbook: docs/operations.md#precedentlogdown

      - alert: PrecedentStageMissing
        expr: |
          max by (stage) (precedent_lag_records) > 0
            unless on (stage) label_replace(precedent_build_info, "stage", "$1", "role", "(.*)")
            unless on () precedent_build_info{role="all"}
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Work waits for the {{ $labels.stage }}, and none is running
          runbook: docs/operations.md#precedentstagemissing

      # Far behind, or stuck: on a quiet installation a stuck stage shows only as lag that grows and never falls.
      - alert: PrecedentStageBehind
        expr: |
          max by (stage) (
            precedent_lag_records{stage!="archiver"} > 50000
            or (
              precedent_lag_records{stage!="archiver"} > 10
              and delta(precedent_lag_records[5m]) > 0
              and resets(precedent_lag_records[5m]) == 0
            )
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.stage }} is {{ $value }} records behind on one partition
          runbook: docs/operations.md#precedentstagebehind

      - alert: PrecedentArchiveLate
        expr: max(precedent_oldest_unarchived_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An event has waited {{ $value | humanizeDuration }} to be archived
          runbook: docs/operations.md#precedentarchivelate

      # Keep this well under the audit topic's retention.
      - alert: PrecedentArchiveLate
        expr: max(precedent_oldest_unarchived_seconds) > 6 * 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: An event has waited {{ $value | humanizeDuration }} to be archived
          runbook: docs/operations.md#precedentarchivelate

      - alert: PrecedentChainHalted
        expr: max by (stage, partition) (precedent_halted_chains) > 0
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.stage }} has halted a chain on partition {{ $labels.partition }}
          runbook: docs/operations.md#precedentchainhalted

      - alert: PrecedentStageRestarting
        expr: sum by (stage) (increase(precedent_restarts_total[10m])) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.stage }} keeps failing and starting again
          runbook: docs/operations.md#precedentstagerestarting

      - alert: PrecedentSlowDecisions
        expr: histogram_quantile(0.99, sum by (le) (rate(precedent_decision_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One decision in a hundred takes more than a second
          runbook: docs/operations.md#precedentslowdecisions

      - alert: PrecedentServerErrors
        expr: |
          sum(rate(precedent_http_requests_total{status=~"5..|429", route!="/readyz"}[5m]))
            / sum(rate(precedent_http_requests_total{route!="/readyz"}[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The server fails or turns away {{ $value | humanizePercentage }} of its requests
          runbook: docs/operations.md#precedentservererrors

      - alert: PrecedentRejects
        expr: sum by (tenant) (rate(precedent_rejects_total[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests of {{ $labels.tenant }} are being refused
          runbook: docs/operations.md#precedentrejects

      # A flooding topic is paused and resumed by turns, so one sample says little.
      - alert: PrecedentTenantThrottled
        expr: max(avg_over_time(precedent_throttled_topics[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A tenant sends more than its chainer can take, and is being held back
          runbook: docs/operations.md#precedenttenantthrottled

      # The largest tenants are put off from three quarters of the cap on.
      - alert: PrecedentStateLarge
        expr: max by (partition) (precedent_state_bytes / precedent_state_limit_bytes) > 0.6
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The state of partition {{ $labels.partition }} is close to the chainer's cap
          runbook: docs/operations.md#precedentstatelarge
