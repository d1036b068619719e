scrape_configs:
- job_name: site
# BEGIN gpu-runbooks format 1: written by deploy_monitoring.yml
- job_name: dcgm
  static_configs:
  - targets:
    - gpu01:9400
# END gpu-runbooks f83050da
rule_files: [site.yml
    # BEGIN gpu-runbooks format 1: written by deploy_monitoring.yml
    , "gpu-runbooks.rules.yml"
    # END gpu-runbooks fa5c5a7f
    ]
alerting:
  alertmanagers:
    # BEGIN gpu-runbooks format 1: written by deploy_monitoring.yml
    - static_configs:
      - targets:
        - alertmanager.example.org:9093
    # END gpu-runbooks b730286c
