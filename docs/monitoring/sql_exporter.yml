# For prometheus-sql-exporter. List one connection for each database that has outboxes.
jobs:
  - name: outbox
    interval: 15s
    connections:
      - postgres://outbox_monitor@localhost:5432/app?sslmode=disable
    queries:
      # The exporter gives all rows one name, sql_outbox. prometheus.yml restores their own.
      - name: outbox
        help: The rows of outbox_metrics()
        labels: [metric, outbox, state, topic, le]
        values: [value]
        query: |
          SELECT name AS metric,
                 labels ->> 'outbox' AS outbox,
                 coalesce(labels ->> 'state', '') AS state,
                 coalesce(labels ->> 'topic', '') AS topic,
                 coalesce(labels ->> 'le', '') AS le,
                 value
          FROM outbox_metrics()
          UNION ALL
          -- The exporter serves its last result for as long as the query fails.
          SELECT 'outbox_collected_timestamp_seconds', '', '', '', '', extract(epoch FROM now())::float8
