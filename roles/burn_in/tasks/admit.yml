---
- name: Inspect every node
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: look

- name: Save the inspection
  ansible.builtin.set_fact:
    burn_in_applicant:
      inspected: "{{ runbook_outcome }}"
      take_over: "{{ runbook_take_over | bool }}"
      adopt: "{{ burn_in_adopt_reasons }}"
      force: "{{ runbook_force | bool }}"

- name: Decide which nodes may start
  ansible.builtin.set_fact:
    burn_in_turns: >-
      {{ ansible_play_hosts | map('extract', hostvars, 'burn_in_applicant') | list | gpu.runbooks.burn_in_turns(
         burn_in_max_nodes | int, runbook_max_nodes | int, ansible_forks,
         burn_in_seconds | float + burn_in_nccl_timeout | float) }}
  run_once: true # noqa: run-once[task] (the playbook sets the strategy)

- name: Refuse the other nodes
  when: burn_in_turns[inventory_hostname].refusal | length > 0
  block:
    - name: Conclude without a burn-in
      ansible.builtin.set_fact:
        runbook_outcome: >- # noqa: var-naming[no-role-prefix] (the life cycle reads it)
          {{ 'burn_in' | gpu.runbooks.new_run
             | gpu.runbooks.outcome(inventory_hostname, burn_in_turns[inventory_hostname].refusal) }}

    - name: Report the outcome
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: steps/report
