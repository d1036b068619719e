---
- name: Check the variables
  ansible.builtin.import_tasks: steps/preflight.yml

- name: Refuse a relative path, which would be taken from the playbook's folder
  ansible.builtin.assert:
    that: monitoring_export is abs
    fail_msg: monitoring_export must be an absolute path.
    quiet: true

- name: Make the folders
  ansible.builtin.file:
    path: "{{ monitoring_export }}/{{ item }}"
    state: directory
    mode: "0755"
  loop: [dashboards, rules, scrape_configs]

- name: Write the dashboards
  ansible.builtin.copy:
    src: dashboards/
    dest: "{{ monitoring_export }}/dashboards"
    mode: "0644"
    directory_mode: "0755"
  diff: false

- name: Write the rules
  ansible.builtin.copy:
    content: "{{ monitoring_linked_rules }}"
    dest: "{{ monitoring_export }}/rules/gpu-runbooks.yml"
    mode: "0644"

- name: Write the exporter's counters, under the name that the GPU Operator wants
  ansible.builtin.copy:
    src: "{{ role_path }}/../dcgm_exporter/files/counters.csv"
    dest: "{{ monitoring_export }}/dcgm-metrics.csv"
    mode: "0644"

- name: Write the scrape jobs and the routes
  ansible.builtin.copy:
    content: "{{ item.content | to_json | from_json | to_nice_yaml(indent=2, sort_keys=false) }}"
    dest: "{{ monitoring_export }}/{{ item.name }}"
    mode: "0644"
  loop:
    - { name: scrape_configs/gpu-runbooks.yml, content: { scrape_configs: "{{ monitoring_jobs }}" } }
    - { name: routing.yml, content: "{{ monitoring_routing }}" }
  loop_control:
    label: "{{ item.name }}"
  vars:
    monitoring_discovery:
      static_configs: "{{ lookup('ansible.builtin.template', 'targets.yml.j2') | from_yaml }}"
