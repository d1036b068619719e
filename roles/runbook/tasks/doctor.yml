---
# Each check runs whatever the others say, so that one pass shows everything to fix.
- name: Log in and run Python
  ansible.builtin.ping:
  become: false
  register: runbook_doctor_reach
  ignore_unreachable: true
  ignore_errors: true

- name: Read the node as root
  gpu.runbooks.snapshot:
    settings: "{{ runbook_settings }}"
  check_mode: true
  register: runbook_doctor_node
  ignore_errors: true
  when: runbook_doctor_reach.ping is defined

- name: Read the exporter's metrics
  ansible.builtin.uri:
    url: "{{ runbook_exporter_url }}"
    return_content: true
    use_proxy: false
    timeout: 10
  become: false
  check_mode: false
  register: runbook_doctor_exporter
  failed_when: false
  ignore_unreachable: true
  when: runbook_doctor_reach.ping is defined and runbook_exporter_url is truthy

- name: Ask the provider, the scheduler and the BMC
  vars:
    runbook_found: "{{ runbook_doctor_node }}"
    runbook_run:
      runbook: doctor
      hostname: "{{ runbook_doctor_node.snapshot.hostname | default(none) }}"
  block:
    - name: Ask the provider
      when: runbook_provider is truthy
      block:
        - name: Check that it could replace the node
          ansible.builtin.include_tasks: provider.yml
          vars:
            runbook_provider_state: checked
      rescue:
        - name: Keep its refusal
          ansible.builtin.set_fact:
            runbook_doctor_provider: "{{ ansible_failed_result }}"

    - name: Ask the scheduler
      ansible.builtin.import_tasks: scheduler.yml
      vars:
        runbook_fence_state: query
      ignore_errors: true # noqa: ignore-errors (the imported task registers its result)
      when: runbook_scheduler != 'unset'

    - name: Ask the BMC
      ansible.builtin.import_tasks: bmc.yml
      vars:
        runbook_bmc_state: checked
      ignore_errors: true # noqa: ignore-errors (the imported task registers its result)
      when: runbook_bmc | length > 0

- name: Evaluate the checks
  ansible.builtin.set_fact:
    runbook_checkup: "{{ runbook_answers | gpu.runbooks.checkup }}"
  vars:
    runbook_answers:
      ping: "{{ runbook_doctor_reach }}"
      node: "{{ runbook_doctor_node }}"
      scheduler: "{{ runbook_fence_result }}"
      bmc: "{{ runbook_bmc_result }}"
      provider: "{{ runbook_doctor_provider | default({'skipped': runbook_provider is falsy}) }}"
      exporter: "{{ runbook_doctor_exporter }}"
      scheduler_name: "{{ runbook_scheduler }}"
      site_units: "{{ runbook_services }}"
      alert_rules: "{{ lookup('ansible.builtin.file', role_path ~ '/../monitoring/files/prometheus-rules.yml') }}"

- name: Publish the checks
  ansible.builtin.set_stats:
    data:
      gpu_runbooks_doctor: "{{ {inventory_hostname: runbook_checkup} }}"

- name: Show the checks
  ansible.builtin.debug:
    var: runbook_checkup
  failed_when: runbook_checkup | rejectattr('ok') | list | length > 0
