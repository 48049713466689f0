global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alerts and the dashboard find the nodes by this name.
  - job_name: sitewarden
    static_configs:
      - targets: ["sitewarden:8701"]
