groups:
  - name: outbox
    rules:
      - alert: OutboxNotDelivering
        expr: sum without (state) (outbox_state{state=~"retrying|waiting|stopped"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.outbox }} in {{ $labels.database }} cannot deliver: see outbox_status.hint"

      - alert: OutboxSwitchedOff
        expr: outbox_state{state=~"paused|disabled|copied|no cluster"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.outbox }} in {{ $labels.database }} sends nothing: {{ $labels.state }}"

      # A standby shows the primary's events too, and would repeat its alerts.
      - alert: OutboxLagging
        expr: outbox_lag_seconds > 300 unless ignoring (state) outbox_state{state="standby"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "An event of {{ $labels.outbox }} in {{ $labels.database }} has waited for over 5 minutes"

      - alert: OutboxDeadLetters
        expr: outbox_dead_letters > 0 unless ignoring (state) outbox_state{state="standby"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.outbox }} in {{ $labels.database }} has dead letters: see outbox_dead_letters"

      - alert: OutboxAttachmentBroken
        expr: outbox_broken_attachments > 0 unless ignoring (state) outbox_state{state="standby"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A table attached to {{ $labels.outbox }} in {{ $labels.database }} may not send its rows: see outbox_check()"

      - alert: OutboxTopicHeld
        expr: outbox_held_topics > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.outbox }} in {{ $labels.database }} cannot send to a topic: see outbox_topics"

      - alert: OutboxRetentionStuck
        expr: >
          outbox_dead_letters + outbox_held_topics + outbox_broken_attachments == 0
          and ignoring (state) outbox_state{state="degraded"} == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.outbox }} in {{ $labels.database }} cannot remove old events: see outbox_status.hint"

      - alert: OutboxNearlyFull
        expr: >
          outbox_size_bytes / outbox_max_size_bytes > 0.8
          unless ignoring (state) outbox_state{state="standby"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.outbox }} in {{ $labels.database }} is near its max_size, where emitting fails"

      - alert: OutboxMetricsStale
        expr: >
          time() - outbox_collected_timestamp_seconds > 120
          or absent(outbox_collected_timestamp_seconds)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The exporter is down, or cannot run outbox_metrics()
