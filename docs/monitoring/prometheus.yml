# Merge this into your own prometheus.yml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: outbox
    static_configs:
      - targets: ["localhost:9237"]
    metric_relabel_configs:
      - source_labels: [__name__, metric]
        regex: sql_outbox;(.+)
        target_label: __name__
      - action: labeldrop
        regex: metric|col|driver|sql_job|user
