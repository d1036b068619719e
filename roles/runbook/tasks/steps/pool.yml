---
- name: "Spares: {{ runbook_pool_state }}"
  gpu.runbooks.spare:
    run: "{{ runbook_pool_run }}"
    settings: "{{ runbook_settings }}"
    state: "{{ runbook_pool_state }}"
    pool: "{{ '' if runbook_pool_state == 'listed' else runbook_spare_pool }}"
    scheduler: "{{ runbook_scheduler }}"
    node: "{{ runbook_scheduler_node }}"
    host: "{{ inventory_hostname }}"
    readiness: "{{ runbook_pool_readiness }}"
    timeout: "{{ runbook_scheduler_timeout }}"
  delegate_to: "{{ runbook_scheduler_host }}"
  become: "{{ runbook_scheduler_become }}"
  environment: "{{ runbook_scheduler_environment }}"
  register: runbook_pool_result

# Each spare is asked once at most, so this ends.
- name: Inspect a spare, and try again
  when: runbook_pool_result.inspect_host is defined
  block:
    - name: Ask the spare whether it is ready
      gpu.runbooks.readiness:
        run: "{{ runbook_run }}"
        settings:
          stop: "{{ runbook_spare_vars.runbook_stop | default(false) }}"
          expected_gpus: "{{ runbook_spare_vars.runbook_expected_gpus | default(0) }}"
          expected_parts: "{{ runbook_spare_vars.runbook_expected_parts | default({}) }}"
          partition_keys: "{{ runbook_spare_vars.runbook_partition_keys | default([]) }}"
          mounts: "{{ runbook_spare_vars.runbook_mounts | default([]) }}"
          checks: "{{ runbook_spare_vars.runbook_checks | default([]) }}"
          services: "{{ runbook_spare_vars.runbook_services | default([]) }}"
          probe_timeout: "{{ runbook_spare_vars.runbook_probe_timeout | default(runbook_probe_timeout) }}"
          rules: "{{ runbook_spare_vars.runbook_rules | default({}) }}"
          thresholds: "{{ runbook_spare_vars.runbook_thresholds | default({}) }}"
        trust_node_name: "{{ runbook_spare_vars.runbook_scheduler_node_trusted | default(false) }}"
      vars:
        runbook_spare_vars: "{{ hostvars[runbook_pool_result.inspect_host] }}"
      delegate_to: "{{ runbook_pool_result.inspect_host | default(inventory_hostname) }}"
      register: runbook_spare_result
      ignore_errors: true
      when: runbook_pool_result.inspect_host in groups[runbook_group | default('gpu_nodes')] | default([])

    - name: Save the spare's readiness
      ansible.builtin.set_fact:
        runbook_pool_run: "{{ runbook_run }}"
        runbook_pool_readiness: "{{ runbook_pool_readiness | combine({runbook_pool_result.inspect_host: runbook_spare_result}) }}"

    - name: Update the pool again
      ansible.builtin.include_tasks: "{{ role_path }}/tasks/steps/pool.yml"
