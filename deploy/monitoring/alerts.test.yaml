# promtool test rules deploy/monitoring/alerts.test.yaml. Samples are a minute apart.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: every process goes
    interval: 1m
    input_series:
      - {series: 'precedent_build_info{role="all"}', values: 1x5 stale}
    alert_rule_test:
      - alertname: PrecedentAbsent
        eval_time: 7m
        exp_alerts: []
      - alertname: PrecedentAbsent
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No precedent process is being scraped
              runbook: docs/operations.md#precedentabsent

  - name: a blip of the log passes, and an outage does not
    interval: 1m
    input_series:
      - {series: 'precedent_log_up{instance="a"}', values: 1 0 1 0x5}
      - {series: 'precedent_log_up{instance="b"}', values: 1x8}
    alert_rule_test:
      - alertname: PrecedentLogDown
        eval_time: 1m
        exp_alerts: []
      - alertname: PrecedentLogDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Processes that cannot reach the log: 1"
              runbook: docs/operations.md#precedentlogdown

  - name: only a stage that has work is missed
    interval: 1m
    input_series:
      - {series: 'precedent_lag_records{stage="evaluator",partition="0",instance="a"}', values: 0x5}
      - {series: 'precedent_lag_records{stage="chainer",partition="0",instance="a"}', values: 3x5}
      - {series: 'precedent_lag_records{stage="archiver",partition="0",instance="a"}', values: 3x5}
      - {series: 'precedent_build_info{role="archiver"}', values: 1x5}
    alert_rule_test:
      - alertname: PrecedentStageMissing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, stage: chainer}
            exp_annotations:
              summary: Work waits for the chainer, and none is running
              runbook: docs/operations.md#precedentstagemissing

  - name: run all is every stage
    interval: 1m
    input_series:
      - {series: 'precedent_lag_records{stage="chainer",partition="0",instance="a"}', values: 3x5}
      - {series: 'precedent_build_info{role="all"}', values: 1x5}
    alert_rule_test:
      - alertname: PrecedentStageMissing
        eval_time: 3m
        exp_alerts: []

  - name: two reports of one lag are not added, and a busy archiver is not behind
    interval: 1m
    input_series:
      - {series: 'precedent_lag_records{stage="chainer",partition="0",instance="a"}', values: 30000x10 60000x10}
      - {series: 'precedent_lag_records{stage="chainer",partition="0",instance="b"}', values: 30000x10 60000x10}
      - {series: 'precedent_lag_records{stage="archiver",partition="0",instance="a"}', values: 60000+100x21}
    alert_rule_test:
      - alertname: PrecedentStageBehind
        eval_time: 10m
        exp_alerts: []
      - alertname: PrecedentStageBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, stage: chainer}
            exp_annotations:
              summary: The chainer is 60000 records behind on one partition
              runbook: docs/operations.md#precedentstagebehind

  - name: small lag counts only if it never falls
    interval: 1m
    input_series:
      - {series: 'precedent_lag_records{stage="chainer",partition="0",instance="a"}', values: 20 40 15 50 20 60 30 70 20 80 40}
      - {series: 'precedent_lag_records{stage="evaluator",partition="0",instance="a"}', values: 20+5x10}
    alert_rule_test:
      - alertname: PrecedentStageBehind
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, stage: evaluator}
            exp_annotations:
              summary: The evaluator is 70 records behind on one partition
              runbook: docs/operations.md#precedentstagebehind

  - name: the archive falls behind
    interval: 1m
    input_series:
      - {series: 'precedent_oldest_unarchived_seconds{partition="0"}', values: 0+60x400}
      - {series: 'precedent_oldest_unarchived_seconds{partition="1"}', values: 20x400}
    alert_rule_test:
      - alertname: PrecedentArchiveLate
        eval_time: 15m
        exp_alerts: []
      - alertname: PrecedentArchiveLate
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: An event has waited 30m 0s to be archived
              runbook: docs/operations.md#precedentarchivelate
      - alertname: PrecedentArchiveLate
        eval_time: 390m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: An event has waited 6h 30m 0s to be archived
              runbook: docs/operations.md#precedentarchivelate
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: An event has waited 6h 30m 0s to be archived
              runbook: docs/operations.md#precedentarchivelate

  - name: a chain halts
    interval: 1m
    input_series:
      - {series: 'precedent_halted_chains{stage="archiver",partition="2"}', values: 0 0 1}
    alert_rule_test:
      - alertname: PrecedentChainHalted
        eval_time: 1m
        exp_alerts: []
      - alertname: PrecedentChainHalted
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, stage: archiver, partition: "2"}
            exp_annotations:
              summary: The archiver has halted a chain on partition 2
              runbook: docs/operations.md#precedentchainhalted

  - name: a hand-over is no restart loop
    interval: 1m
    input_series:
      - {series: 'precedent_restarts_total{stage="chainer"}', values: 0 6x20}
      - {series: 'precedent_restarts_total{stage="archiver"}', values: 0+30x20}
    alert_rule_test:
      - alertname: PrecedentStageRestarting
        eval_time: 4m
        exp_alerts: []
      - alertname: PrecedentStageRestarting
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, stage: archiver}
            exp_annotations:
              summary: The archiver keeps failing and starting again
              runbook: docs/operations.md#precedentstagerestarting

  - name: decisions slow down
    interval: 1m
    input_series:
      - {series: 'precedent_decision_seconds_bucket{le="0.1"}', values: 0+100x15 1590+90x20}
      - {series: 'precedent_decision_seconds_bucket{le="5"}', values: 0+100x36}
      - {series: 'precedent_decision_seconds_bucket{le="+Inf"}', values: 0+100x36}
    alert_rule_test:
      - alertname: PrecedentSlowDecisions
        eval_time: 15m
        exp_alerts: []
      - alertname: PrecedentSlowDecisions
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: One decision in a hundred takes more than a second
              runbook: docs/operations.md#precedentslowdecisions

  - name: the server fails, and callers' mistakes do not count
    interval: 1m
    input_series:
      - {series: 'precedent_http_requests_total{route="/v1/decisions",status="200"}', values: 0+70x30}
      - {series: 'precedent_http_requests_total{route="/v1/decisions",status="422"}', values: 0+20x30}
      - {series: 'precedent_http_requests_total{route="/v1/decisions",status="503"}', values: 0x10 10+10x19}
      - {series: 'precedent_http_requests_total{route="/readyz",status="503"}', values: 0+12x30}
    alert_rule_test:
      - alertname: PrecedentServerErrors
        eval_time: 10m
        exp_alerts: []
      - alertname: PrecedentServerErrors
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The server fails or turns away 10% of its requests
              runbook: docs/operations.md#precedentservererrors

  - name: one tenant's requests are refused
    interval: 1m
    input_series:
      - {series: 'precedent_rejects_total{tenant="acme"}', values: 0+120x20}
      - {series: 'precedent_rejects_total{tenant="quiet"}', values: 0+5x20}
    alert_rule_test:
      - alertname: PrecedentRejects
        eval_time: 9m
        exp_alerts: []
      - alertname: PrecedentRejects
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme}
            exp_annotations:
              summary: Requests of acme are being refused
              runbook: docs/operations.md#precedentrejects

  - name: a burst passes, and a flood does not
    interval: 1m
    input_series:
      - {series: 'precedent_throttled_topics', values: 0 1 1 0x12 1x6 0 1x12}
    alert_rule_test:
      - alertname: PrecedentTenantThrottled
        eval_time: 15m
        exp_alerts: []
      - alertname: PrecedentTenantThrottled
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A tenant sends more than its chainer can take, and is being held back
              runbook: docs/operations.md#precedenttenantthrottled

  - name: a partition's state grows towards its cap
    interval: 1m
    input_series:
      - series: precedent_state_bytes{partition="2"}
        values: 0+20x40
      - series: precedent_state_limit_bytes{partition="2"}
        values: 1000x40
    alert_rule_test:
      - alertname: PrecedentStateLarge
        eval_time: 30m
        exp_alerts: []
      - alertname: PrecedentStateLarge
        eval_time: 37m
        exp_alerts:
          - exp_labels: {severity: warning, partition: "2"}
            exp_annotations:
              summary: The state of partition 2 is close to the chainer's cap
              runbook: docs/operations.md#precedentstatelarge
