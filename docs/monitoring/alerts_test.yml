# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: an outage counts as one, whatever its states
    interval: 1m
    input_series:
      - {series: 'outbox_state{database="app", outbox="log", state="retrying"}', values: 0 1 0 1 0}
      - {series: 'outbox_state{database="app", outbox="log", state="waiting"}', values: 0 0 1 0 0}
    alert_rule_test:
      - {alertname: OutboxNotDelivering, eval_time: 2m}
      - alertname: OutboxNotDelivering
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, database: app, outbox: log}
            exp_annotations: {summary: "log in app cannot deliver: see outbox_status.hint"}
      - {alertname: OutboxNotDelivering, eval_time: 4m}

  - name: a pause is reported once it looks forgotten
    interval: 1m
    input_series:
      - {series: 'outbox_state{database="app", outbox="log", state="paused"}', values: 1x20}
    alert_rule_test:
      - {alertname: OutboxSwitchedOff, eval_time: 14m}
      - {alertname: OutboxNotDelivering, eval_time: 15m}
      - alertname: OutboxSwitchedOff
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, database: app, outbox: log, state: paused}
            exp_annotations: {summary: "log in app sends nothing: paused"}

  - name: an old event is reported
    interval: 1m
    input_series:
      - {series: 'outbox_state{database="app", outbox="log", state="standby"}', values: 0x10}
      - {series: 'outbox_lag_seconds{database="app", outbox="log"}', values: 0+60x10}
    alert_rule_test:
      - {alertname: OutboxLagging, eval_time: 6m}
      - alertname: OutboxLagging
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, database: app, outbox: log}
            exp_annotations: {summary: "An event of log in app has waited for over 5 minutes"}

  - name: a dead letter is reported at once
    interval: 1m
    input_series:
      - {series: 'outbox_dead_letters{database="app", outbox="log"}', values: 0 1}
    alert_rule_test:
      - {alertname: OutboxDeadLetters, eval_time: 0m}
      - alertname: OutboxDeadLetters
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, database: app, outbox: log}
            exp_annotations: {summary: "log in app has dead letters: see outbox_dead_letters"}

  - name: a held topic is not taken for stuck retention
    interval: 1m
    input_series:
      - {series: 'outbox_state{database="app", outbox="log", state="degraded"}', values: 1x130}
      - {series: 'outbox_held_topics{database="app", outbox="log"}', values: 1x130}
      - {series: 'outbox_dead_letters{database="app", outbox="log"}', values: 0x130}
      - {series: 'outbox_broken_attachments{database="app", outbox="log"}', values: 0x130}
    alert_rule_test:
      - {alertname: OutboxTopicHeld, eval_time: 4m}
      - alertname: OutboxTopicHeld
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, database: app, outbox: log}
            exp_annotations: {summary: "log in app cannot send to a topic: see outbox_topics"}
      - {alertname: OutboxRetentionStuck, eval_time: 2h}

  - name: a broken attachment is reported, and not as stuck retention
    interval: 1m
    input_series:
      - {series: 'outbox_state{database="app", outbox="log", state="degraded"}', values: 1x130}
      - {series: 'outbox_held_topics{database="app", outbox="log"}', values: 0x130}
      - {series: 'outbox_dead_letters{database="app", outbox="log"}', values: 0x130}
      - {series: 'outbox_broken_attachments{database="app", outbox="log"}', values: 1x130}
    alert_rule_test:
      - {alertname: OutboxAttachmentBroken, eval_time: 0m}
      - alertname: OutboxAttachmentBroken
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, database: app, outbox: log}
            exp_annotations: {summary: "A table attached to log in app may not send its rows: see outbox_check()"}
      - {alertname: OutboxRetentionStuck, eval_time: 2h}

  - name: retention may wait for a dump, but not for hours
    interval: 1m
    input_series:
      - {series: 'outbox_state{database="app", outbox="log", state="degraded"}', values: 1x130}
      - {series: 'outbox_held_topics{database="app", outbox="log"}', values: 0x130}
      - {series: 'outbox_dead_letters{database="app", outbox="log"}', values: 0x130}
      - {series: 'outbox_broken_attachments{database="app", outbox="log"}', values: 0x130}
    alert_rule_test:
      - {alertname: OutboxRetentionStuck, eval_time: 1h}
      - alertname: OutboxRetentionStuck
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, database: app, outbox: log}
            exp_annotations: {summary: "log in app cannot remove old events: see outbox_status.hint"}

  - name: an outbox is reported before it is full
    interval: 1m
    input_series:
      - {series: 'outbox_size_bytes{database="app", outbox="log"}', values: 70+5x5}
      - {series: 'outbox_max_size_bytes{database="app", outbox="log"}', values: 100x5}
    alert_rule_test:
      - {alertname: OutboxNearlyFull, eval_time: 3m}
      - alertname: OutboxNearlyFull
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, database: app, outbox: log}
            exp_annotations: {summary: "log in app is near its max_size, where emitting fails"}

  - name: a standby repeats none of the primary's alerts
    interval: 1m
    input_series:
      - {series: 'outbox_state{database="app", outbox="log", state="standby"}', values: 1x20}
      - {series: 'outbox_lag_seconds{database="app", outbox="log"}', values: 900x20}
      - {series: 'outbox_dead_letters{database="app", outbox="log"}', values: 1x20}
      - {series: 'outbox_size_bytes{database="app", outbox="log"}', values: 99x20}
      - {series: 'outbox_broken_attachments{database="app", outbox="log"}', values: 1x20}
      - {series: 'outbox_max_size_bytes{database="app", outbox="log"}', values: 100x20}
    alert_rule_test:
      - {alertname: OutboxLagging, eval_time: 20m}
      - {alertname: OutboxDeadLetters, eval_time: 20m}
      - {alertname: OutboxNearlyFull, eval_time: 20m}
      - {alertname: OutboxAttachmentBroken, eval_time: 20m}
      - {alertname: OutboxSwitchedOff, eval_time: 20m}

  - name: a result that the exporter keeps serving is noticed
    interval: 1m
    input_series:
      - {series: 'outbox_collected_timestamp_seconds{database="app"}', values: 0 60 120x10}
    alert_rule_test:
      - {alertname: OutboxMetricsStale, eval_time: 6m}
      - alertname: OutboxMetricsStale
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, database: app}
            exp_annotations: {summary: "The exporter is down, or cannot run outbox_metrics()"}

  - name: so is an exporter that is down
    interval: 1m
    alert_rule_test:
      - alertname: OutboxMetricsStale
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The exporter is down, or cannot run outbox_metrics()"}
