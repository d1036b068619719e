route:
  receiver: pager
  routes:
  # BEGIN gpu-runbooks format 1: written by deploy_monitoring.yml
  - receiver: gpu-runbooks
    matchers:
    - alertname =~ "(?i).*(gpu|xid|nvidia|dcgm|nvlink|nvswitch).*"
    - alertname !~ "(?i)gpu.?runbooks.*|GpuXidApplication|GpuCountersMissing"
    continue: true
    group_by:
    - alertname
    group_wait: 2s
    group_interval: 5s
    repeat_interval: 4h
  # END gpu-runbooks b36559f4
  - receiver: pager
  # BEGIN gpu-runbooks format 1: written by deploy_monitoring.yml
  - receiver: pager
    matchers:
    - alertname =~ "Gpu.+"
    - tier = "page"
    group_by:
    - alertname
    group_wait: 10s
    group_interval: 1m
  - matchers:
    - alertname =~ "Gpu.+"
    - tier = "hour"
    group_by:
    - alertname
    group_wait: 1m
    group_interval: 4m
  - matchers:
    - alertname =~ "Gpu.+"
    - tier = "digest"
    group_by:
    - tier
    group_wait: 1h
    group_interval: 24h
    repeat_interval: 24h
  - matchers:
    - alertname =~ "(?i).*(gpu|xid|nvidia|dcgm|nvlink|nvswitch).*"
    - alertname !~ "(?i)gpu.?runbooks.*|GpuXidApplication|GpuCountersMissing"
  # END gpu-runbooks d2125723
receivers:
- name: pager
# BEGIN gpu-runbooks format 1: written by deploy_monitoring.yml
- name: gpu-runbooks
  webhook_configs:
  - url: https://head.example.org:9480/api/v1/alertmanager
    send_resolved: false
    http_config:
      authorization:
        credentials_file: token
# END gpu-runbooks 585bd8c4
