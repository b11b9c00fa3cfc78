global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: damstream
    authorization: {credentials_file: /run/damstream/token}
    static_configs:
      - targets: ["worker-1:8080", "worker-2:8080"]
  - job_name: damstream-gateway
    authorization: {credentials_file: /run/damstream/token}
    static_configs:
      - targets: ["gateway:8080"]
