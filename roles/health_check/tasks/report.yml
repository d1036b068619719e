---
- name: Sum up the node
  ansible.builtin.set_fact:
    health_check_row: >-
      {{ health_check_candidate | gpu.runbooks.sweep_row(
         health_check_test, health_check_plan.passed_over.get(inventory_hostname, health_check_halt)) }}

- name: Sum up the fleet
  ansible.builtin.set_fact:
    health_check_summary: >-
      {{ ansible_play_hosts | map('extract', hostvars, 'health_check_row') | list
         | gpu.runbooks.sweep_summary(ansible_play_hosts_all) }}
  run_once: true # noqa: run-once[task] (the playbook sets the strategy)

# AWX gets it as an artifact.
- name: Publish the summary
  ansible.builtin.set_stats:
    data:
      gpu_runbooks_health: "{{ health_check_summary }}"
  run_once: true # noqa: run-once[task]

- name: Publish the outcome of an ordered test
  ansible.builtin.set_stats:
    data:
      gpu_runbooks: "{{ {inventory_hostname: health_check_test or health_check_candidate.inspected} }}"
  when: runbook_by_runner | bool

- name: Give the verdicts
  block:
    - name: Fail for a node that is faulty or unchecked
      ansible.builtin.fail:
        msg: "{{ health_check_row.health }}: {{ health_check_row.detail }}"
      when: not health_check_row.ok
  # So that the table comes last, also when every node has failed.
  always:
    - name: Show the table
      ansible.builtin.debug:
        msg: "{{ health_check_summary.table }}"
      run_once: true # noqa: run-once[task]
