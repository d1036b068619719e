---
monitoring_prometheus_folder: "{{ monitoring_prometheus_config | dirname }}/gpu-runbooks"
monitoring_alertmanager_folder: "{{ monitoring_alertmanager_config | dirname }}/gpu-runbooks"
monitoring_dashboards: "{{ query('ansible.builtin.fileglob', role_path ~ '/files/dashboards/*.json') | sort }}"

monitoring_linked_rules: >-
  {{ lookup('ansible.builtin.file', monitoring_rules, rstrip=false)
  | replace('runbook_url: docs/', 'runbook_url: ' ~ monitoring_manual_url.rstrip('/') ~ '/') }}

monitoring_tls: "{{ {'tls_config': monitoring_service_tls} if monitoring_service_tls else {} }}"
monitoring_http: "{{ {'authorization': {'credentials_file': monitoring_alertmanager_folder ~ '/token'}} | combine(monitoring_tls) }}"
monitoring_routing: >-
  {{ lookup('ansible.builtin.file', role_path ~ '/files/alertmanager-receiver.yml') | from_yaml
  | gpu.runbooks.routing(monitoring_service_url, monitoring_http, monitoring_tier_receivers) }}

# Part of the minute in which a fault must reach the service.
monitoring_pace: { scrape_interval: 10s, scrape_timeout: 10s }
monitoring_exporter_job: "{{ {'job_name': 'dcgm-exporter'} | combine(monitoring_pace, monitoring_discovery) }}"
monitoring_service_job:
  job_name: gpu-runbooks
  scheme: "{{ monitoring_service_url | urlsplit('scheme') }}"
  metrics_path: "{{ monitoring_service_url | urlsplit('path') | regex_replace('/+$', '') }}/metrics"
  static_configs:
    - targets: "{{ monitoring_service_replicas }}"
monitoring_jobs: >-
  {{ ([monitoring_exporter_job] if monitoring_nodes else [])
  + ([monitoring_service_job | combine(monitoring_pace, monitoring_tls)] if monitoring_service_replicas else []) }}
