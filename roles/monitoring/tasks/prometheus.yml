---
- name: Wire Prometheus
  vars:
    monitoring_config: "{{ monitoring_prometheus_config }}"
    monitoring_check: "{{ monitoring_promtool }} check config"
    # In a file that Prometheus watches, so that a new node needs no reload.
    monitoring_discovery: { file_sd_configs: [{ files: [gpu-runbooks/targets.yml] }] }
  block:
    - name: Plan the change
      ansible.builtin.import_tasks: steps/plan.yml
      vars:
        # A pattern, so that the settings stay valid if our folder is removed.
        monitoring_wired: >-
          {{ monitoring_read.content | b64decode
          | gpu.runbooks.wired_prometheus(monitoring_jobs, 'gpu-runbooks/rules*.yml', monitoring_alertmanagers) }}

    - name: Make our folder
      ansible.builtin.file:
        path: "{{ monitoring_prometheus_folder }}"
        state: directory
        mode: "0755"

    - name: Write the rules, if they are valid
      ansible.builtin.copy:
        content: "{{ monitoring_linked_rules }}"
        dest: "{{ monitoring_prometheus_folder }}/rules.yml"
        mode: "0644"
        validate: "{{ monitoring_promtool }} check rules %s"
      register: monitoring_rules_written

    - name: List the nodes
      ansible.builtin.template:
        src: targets.yml.j2
        dest: "{{ monitoring_prometheus_folder }}/targets.yml"
        mode: "0644"

    - name: Add the jobs and the rules
      ansible.builtin.import_tasks: steps/adopt.yml

    - name: Reload Prometheus
      ansible.builtin.import_tasks: steps/reload.yml
      vars:
        monitoring_files: ["{{ monitoring_config }}", "{{ monitoring_prometheus_folder }}/rules.yml"]
        monitoring_written: ["{{ monitoring_adopted }}", "{{ monitoring_rules_written }}"]
        monitoring_stamp: "{{ monitoring_prometheus_folder }}/.prometheus-reloaded"
        monitoring_reload: "{{ monitoring_prometheus_reload }}"
        monitoring_url: "{{ monitoring_prometheus_url }}"
