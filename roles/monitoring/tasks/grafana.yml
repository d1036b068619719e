---
- name: Find Grafana's provisioning folder
  ansible.builtin.stat:
    path: "{{ monitoring_grafana_provisioning }}/dashboards"
  register: monitoring_provisioning

- name: Refuse a host without Grafana
  ansible.builtin.assert:
    that: monitoring_provisioning.stat.exists
    fail_msg: "{{ monitoring_grafana_provisioning }}/dashboards is missing. Install Grafana, or set monitoring_grafana_provisioning."
    quiet: true

- name: Make our folder
  ansible.builtin.file:
    path: "{{ monitoring_grafana_dashboards }}"
    state: directory
    mode: "0755"

# Grafana watches the folder, so these need no restart.
- name: Write the dashboards
  ansible.builtin.copy:
    src: "{{ item }}"
    dest: "{{ monitoring_grafana_dashboards }}/{{ item | basename }}"
    mode: "0644"
  loop: "{{ monitoring_dashboards }}"
  loop_control:
    label: "{{ item | basename }}"
  diff: false

- name: Provision the dashboards
  vars:
    monitoring_provider: "{{ monitoring_grafana_provisioning }}/dashboards/gpu-runbooks.yml"
    monitoring_source: "{{ monitoring_grafana_provisioning }}/datasources/gpu-runbooks.yml"
  block:
    - name: Add the dashboard provider
      ansible.builtin.template:
        src: grafana-dashboards.yml.j2
        dest: "{{ monitoring_provider }}"
        mode: "0644"
      register: monitoring_provider_written

    - name: Add the data source
      ansible.builtin.template:
        src: grafana-data-source.yml.j2
        dest: "{{ monitoring_source }}"
        mode: "0644"
      register: monitoring_source_written
      when: monitoring_grafana_data_source != ''

    - name: Restart Grafana
      ansible.builtin.import_tasks: steps/reload.yml
      vars:
        monitoring_files: "{{ [monitoring_provider] + ([monitoring_source] if monitoring_grafana_data_source else []) }}"
        monitoring_written: ["{{ monitoring_provider_written }}", "{{ monitoring_source_written }}"]
        monitoring_stamp: "{{ monitoring_grafana_dashboards }}/.grafana-restarted"
        monitoring_reload: "{{ monitoring_grafana_restart }}"
        monitoring_url: ""
