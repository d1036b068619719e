---
monitoring_service_url: http://127.0.0.1:9480
monitoring_service_replicas: ["{{ (monitoring_service_url | urlsplit).netloc }}"]
monitoring_service_tls: {}
monitoring_nodes: "{{ groups[runbook_group | default('gpu_nodes')] | default([]) }}"
monitoring_alertmanagers: []
monitoring_tier_receivers: {}
monitoring_rules: prometheus-rules.yml
monitoring_manual_url: docs

monitoring_prometheus_config: /etc/prometheus/prometheus.yml
monitoring_prometheus_url: http://127.0.0.1:9090
monitoring_prometheus_reload: systemctl reload prometheus
monitoring_promtool: promtool

monitoring_alertmanager_config: /etc/prometheus/alertmanager.yml
monitoring_alertmanager_url: http://127.0.0.1:9093
monitoring_alertmanager_reload: systemctl reload prometheus-alertmanager
monitoring_alertmanager_group: prometheus
monitoring_amtool: amtool

monitoring_grafana_provisioning: /etc/grafana/provisioning
monitoring_grafana_dashboards: /etc/grafana/gpu-runbooks
monitoring_grafana_restart: systemctl try-restart grafana-server
monitoring_grafana_data_source: ""
