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
    readiness: "{{ runbook_pool_looks }}"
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
          stop: "{{ runbook_its.runbook_stop | default(false) }}"
          expected_gpus: "{{ runbook_its.runbook_expected_gpus | default(0) }}"
          expected_parts: "{{ runbook_its.runbook_expected_parts | default({}) }}"
          partition_keys: "{{ runbook_its.runbook_partition_keys | default([]) }}"
          mounts: "{{ runbook_its.runbook_mounts | default([]) }}"
          checks: "{{ runbook_its.runbook_checks | default([]) }}"
          services: "{{ runbook_its.runbook_services | default([]) }}"
          probe_timeout: "{{ runbook_its.runbook_probe_timeout | default(runbook_probe_timeout) }}"
          rules: "{{ runbook_its.runbook_rules | default({}) }}"
          thresholds: "{{ runbook_its.runbook_thresholds | default({}) }}"
        trust_node_name: "{{ runbook_its.runbook_scheduler_node_trusted | default(false) }}"
      vars:
        runbook_its: "{{ hostvars[runbook_pool_result.inspect_host] }}"
      delegate_to: "{{ runbook_pool_result.inspect_host | default(inventory_hostname) }}"
      register: runbook_pool_look
      ignore_errors: true
      when: runbook_pool_result.inspect_host in groups[runbook_group | default('gpu_nodes')] | default([])

    - name: Save the spare's readiness
      ansible.builtin.set_fact:
        runbook_pool_run: "{{ runbook_run }}"
        runbook_pool_looks: "{{ runbook_pool_looks | combine({runbook_pool_result.inspect_host: runbook_pool_look}) }}"

    - name: Update the pool again
      ansible.builtin.include_tasks: "{{ role_path }}/tasks/steps/pool.yml"
