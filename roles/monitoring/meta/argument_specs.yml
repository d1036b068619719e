---
# Without no_log, which here makes ansible-core 2.18 refuse a value from Vault. The check prints no values.
argument_specs:
  main:
    short_description: Wire the Alertmanager, Prometheus and Grafana of one host
    description: The other entry points do one each, and have the options.

  alertmanager:
    short_description: Add the service's routes and receiver to an Alertmanager
    options:
      monitoring_token:
        description: The service's token for those who send signals.
        type: str
        required: true
      monitoring_service_url: &service_url
        description: Where Alertmanager and Prometheus reach the service.
        type: str
      monitoring_service_tls: &service_tls
        description: A tls_config for reaching it, such as its ca_file.
        type: dict
      monitoring_tier_receivers: &tier_receivers
        description: The site's receiver for each tier. A tier that is left out goes to its default receiver.
        type: dict
        options:
          page: { description: For alerts that cannot wait., type: str }
          hour: { description: For those that can wait an hour., type: str }
          digest: { description: For those that can wait a day., type: str }
      monitoring_alertmanager_config: &alertmanager_config
        description: The path of alertmanager.yml. The token goes in a folder beside it.
        type: str
      monitoring_alertmanager_url:
        description: Alertmanager's address from its own host, to confirm the reload. Empty leaves that out.
        type: str
      monitoring_alertmanager_reload:
        description: The command that makes Alertmanager read its settings.
        type: str
      monitoring_alertmanager_group:
        description: The system group that Alertmanager runs in, which may read the token.
        type: str
      monitoring_amtool:
        description: The command that runs amtool.
        type: str

  prometheus:
    short_description: Add the scrape jobs and the alert rules to a Prometheus
    options:
      monitoring_service_url: *service_url
      monitoring_service_tls: *service_tls
      monitoring_service_replicas: &service_replicas
        description: The host and port of each replica of the service. Empty leaves the job out.
        type: list
        elements: str
      monitoring_nodes: &nodes
        description: The inventory's hosts whose exporters to scrape. Empty leaves the job out.
        type: list
        elements: str
      monitoring_rules: &rules
        description: The file of alert rules, on the controller.
        type: str
      monitoring_manual_url: &manual_url
        description: Where the manual is published, for each alert's runbook_url.
        type: str
      monitoring_alertmanagers:
        description: The host and port of each Alertmanager, used only if prometheus.yml names none.
        type: list
        elements: str
      monitoring_prometheus_config:
        description: The path of prometheus.yml. The rules and targets go in a folder beside it.
        type: str
      monitoring_prometheus_url:
        description: Prometheus's address from its own host, to confirm the reload. Empty leaves that out.
        type: str
      monitoring_prometheus_reload:
        description: The command that makes Prometheus read its settings.
        type: str
      monitoring_promtool:
        description: The command that runs promtool.
        type: str

  grafana:
    short_description: Provision the dashboards in a Grafana
    options:
      monitoring_grafana_provisioning:
        description: Grafana's provisioning folder.
        type: str
      monitoring_grafana_dashboards:
        description: A folder for our dashboards alone.
        type: str
      monitoring_grafana_restart:
        description: The command that makes Grafana read its provisioning folder.
        type: str
      monitoring_grafana_data_source:
        description: The URL of a Prometheus to add as a data source, for a Grafana that has none.
        type: str

  export:
    short_description: Write the rules, jobs, routes and dashboards as files for another tool
    options:
      monitoring_export:
        description: The absolute path of the folder to write.
        type: str
        required: true
      monitoring_service_url: *service_url
      monitoring_service_tls: *service_tls
      monitoring_service_replicas: *service_replicas
      monitoring_nodes: *nodes
      monitoring_rules: *rules
      monitoring_manual_url: *manual_url
      monitoring_tier_receivers: *tier_receivers
      monitoring_alertmanager_config: *alertmanager_config
