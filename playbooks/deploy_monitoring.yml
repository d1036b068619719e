---
# Sets up DCGM and dcgm-exporter on the nodes, and wires the rules, the route and the dashboards into the
# Prometheus, Alertmanager and Grafana that a site has. See docs/monitoring.md.
#
#   ansible-playbook -i hosts.yml playbooks/deploy_monitoring.yml [--check --diff]
#
# The rules come after the route and the exporters, so that the first alerts are true and have somewhere to go.
# The monitoring role is included, since an import would demand each part's variables whatever the tags.
- name: Refuse a run that would reach no host
  hosts: >-
    {{ lookup('gpu.runbooks.hosts', *([runbook_group] if runbook_group is defined else []),
              parts=monitoring_parts, optional=['alertmanager', 'prometheus', 'grafana']) }}
  gather_facts: false
  vars:
    monitoring_parts: "{{ monitoring_plays | combine({'export': 'localhost'} if 'export' in ansible_run_tags else {}) }}"
    monitoring_plays:
      alertmanager: &alertmanager "{{ monitoring_alertmanager_hosts | default('alertmanager') }}"
      exporter: &exporter "{{ runbook_group | default('gpu_nodes') }}"
      prometheus: &prometheus "{{ monitoring_prometheus_hosts | default('prometheus') }}"
      grafana: &grafana "{{ monitoring_grafana_hosts | default('grafana') }}"

- name: Route alerts to the service
  hosts: *alertmanager
  gather_facts: false
  become: true
  serial: 1
  tags: [alertmanager]
  tasks:
    - name: Wire Alertmanager
      ansible.builtin.include_role:
        name: gpu.runbooks.monitoring
        tasks_from: alertmanager

- name: Export the GPUs' metrics
  hosts: *exporter
  gather_facts: false
  become: true
  tags: [exporter]
  tasks:
    - name: Set up DCGM and its exporter
      ansible.builtin.import_role:
        name: gpu.runbooks.dcgm_exporter

- name: Scrape the metrics and evaluate the rules
  hosts: *prometheus
  gather_facts: false
  become: true
  serial: 1
  tags: [prometheus]
  tasks:
    - name: Wire Prometheus
      ansible.builtin.include_role:
        name: gpu.runbooks.monitoring
        tasks_from: prometheus

- name: Show the dashboards
  hosts: *grafana
  gather_facts: false
  become: true
  serial: 1
  tags: [grafana]
  tasks:
    - name: Wire Grafana
      ansible.builtin.include_role:
        name: gpu.runbooks.monitoring
        tasks_from: grafana

- name: Write the same as files, for servers that another tool manages
  hosts: localhost
  gather_facts: false
  become: false
  tags: [never, export]
  tasks:
    - name: Export the files
      ansible.builtin.include_role:
        name: gpu.runbooks.monitoring
        tasks_from: export
