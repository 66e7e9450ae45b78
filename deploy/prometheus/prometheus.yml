global:
  scrape_interval: 15s
  evaluation_interval: 15s
  external_labels:
    # Where alerts link to for the runbook. The Compose stack has Prometheus serve docs/ here.
    docs: http://127.0.0.1:9090/user

rule_files: [alerts.yml]

scrape_configs:
  # The scheduler lists every daemon, each with a token that opens its metrics alone.
  - job_name: slotpool
    http_sd_configs:
      - url: http://127.0.0.1:8000/v1/targets
        refresh_interval: 15s
        authorization:
          credentials_file: /run/secrets/slotpool_key
