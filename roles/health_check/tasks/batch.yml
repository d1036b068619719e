---
- name: Check whether the budget allows another batch
  ansible.builtin.set_fact:
    health_check_halt: >-
      {{ health_check_plan | gpu.runbooks.sweep_halt(
         health_check_plan.batches | flatten | map('extract', hostvars, 'health_check_test') | list,
         ansible_play_hosts) }}
  run_once: true # noqa: run-once[task] (the playbook sets the strategy)

- name: Test the batch
  when: inventory_hostname in health_check_batch and health_check_halt == ''
  block:
    - name: Go through the life cycle
      ansible.builtin.include_role:
        name: gpu.runbooks.runbook
        tasks_from: test
      vars:
        runbook_name: health_check
        runbook_terms:
          level: "{{ health_check_level }}"
          lockstep: "{{ health_check_plan.lockstep }}"

    - name: Keep the outcome
      ansible.builtin.set_fact:
        health_check_test: "{{ runbook_outcome }}"
