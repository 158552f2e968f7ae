# Written by `plantwatch dashboards`, which replaces this file.
rule_files:
- plantwatch.rules.yml
scrape_configs:
- job_name: plantwatch
  scrape_interval: 10s
  static_configs:
  - targets:
    - 127.0.0.1:9469
