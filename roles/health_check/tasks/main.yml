---
- name: Check the budget's settings
  ansible.builtin.assert:
    that:
      - health_check_max_nodes | int >= 0
      - health_check_at_once | int >= 1
      - health_check_max_seconds | float > 0
      - health_check_max_failures | int >= 1
    fail_msg: >-
      health_check_at_once, health_check_max_seconds and health_check_max_failures must be above 0,
      and health_check_max_nodes must not be negative.
    quiet: true
  run_once: true # noqa: run-once[task] (the playbook sets the strategy)

- name: Inspect every node
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: look

- name: Save the inspection
  ansible.builtin.set_fact:
    health_check_candidate:
      inspected: "{{ runbook_outcome }}"
      deep: "{{ health_check_deep | bool }}"
      allow_controller: "{{ runbook_allow_controller | bool }}"
      gpu_model: "{{ runbook_found.snapshot.gpus[0].name | default('', true) }}"
      expected_gpus: "{{ runbook_expected_gpus | int }}"
    health_check_test: {}

- name: Choose the nodes for a deep test
  ansible.builtin.set_fact:
    health_check_plan: >-
      {{ ansible_play_hosts | map('extract', hostvars, 'health_check_candidate') | list
         | gpu.runbooks.sweep_plan(health_check_budget, ansible_forks) }}
    health_check_halt: ""
  vars:
    health_check_budget:
      max_nodes: "{{ health_check_max_nodes | int }}"
      at_once: "{{ health_check_at_once | int }}"
      max_seconds: "{{ health_check_max_seconds | float }}"
      max_failures: "{{ health_check_max_failures | int }}"
  run_once: true # noqa: run-once[task]

# Every chosen node includes every batch, so that Ansible runs the batches one after the other.
- name: Test the chosen nodes, a batch at a time
  ansible.builtin.include_tasks: batch.yml
  loop: "{{ health_check_plan.batches if inventory_hostname in health_check_plan.batches | flatten else [] }}"
  loop_control:
    loop_var: health_check_batch

- name: Report
  ansible.builtin.import_tasks: report.yml
