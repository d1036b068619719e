---
- name: Refuse too many nodes
  gpu.runbooks.stop:
    reason: too_many_nodes
    msg: The play has more nodes than pair_test_max_nodes allows. Narrow it with --limit.
  when: ansible_play_hosts_all | length > pair_test_max_nodes | int

- name: Go through the life cycle
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: test
  vars:
    runbook_name: health_check
    runbook_steps: gpu.runbooks.pair_test
    runbook_steps_also: "{{ ['validate'] if ansible_play_hosts_all | length > 1 else [] }}"
    runbook_terms:
      level: "{{ pair_test_level }}"

- name: Report
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: steps/report
