---
# Merge this into alertmanager.yml. `people` stands for the default receiver that you have.
route:
  receiver: people
  routes:
    # First, so that no route of yours ends the search before it.
    - receiver: gpu-runbooks
      matchers:
        - alertname =~ "(?i).*(gpu|xid|nvidia|dcgm|nvlink|nvswitch).*"
        # For people alone: the service itself, and what no look at the node could change.
        - alertname !~ "(?i)gpu.?runbooks.*|GpuXidApplication|GpuCountersMissing"
      continue: true
      group_by: [alertname]
      # A second node's alert waits for group_interval, so both count towards the minute.
      group_wait: 2s
      group_interval: 5s
      repeat_interval: 4h

    # Your own routes go here.

    # Give each tier its own receiver: a pager, a chat channel, mail.
    - receiver: people
      matchers: [alertname =~ "Gpu.+", tier = "page"]
      group_by: [alertname]
      group_wait: 10s
      group_interval: 1m
    - receiver: people
      matchers: [alertname =~ "Gpu.+", tier = "hour"]
      group_by: [alertname]
      group_wait: 1m
      # Below the five minutes that an Xid's alert lasts.
      group_interval: 4m
    - receiver: people
      matchers: [alertname =~ "Gpu.+", tier = "digest"]
      group_by: [tier]
      group_wait: 1h
      group_interval: 24h
      repeat_interval: 24h

    # Last. Once any route has matched, even with `continue`, the default receiver is left out unless it is named.
    - receiver: people

receivers:
  - name: people
  - name: gpu-runbooks
    webhook_configs:
      - url: http://127.0.0.1:9480/api/v1/alertmanager
        # A resolved alert never releases a node.
        send_resolved: false
        http_config:
          authorization:
            credentials_file: /etc/alertmanager/gpu-runbooks-token
