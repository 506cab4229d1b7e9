global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  # The alert rules know the servers by this job's name.
  - job_name: sparsed
    static_configs:
      - targets: ["sparsed:7771"]
