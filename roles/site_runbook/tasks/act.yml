---
# A site's runbook supplies only its tasks. The ledger is kept for it here.
- name: Reserve the node, in case someone lifts the fence
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: reserve_for_site_tasks

- name: Record that the action starts
  gpu.runbooks.attempt:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    state: issued
  register: site_runbook_attempt

- name: Run the site's runbook
  ansible.builtin.include_role:
    name: "{{ runbook_name }}"
  when: site_runbook_attempt.go_on

- name: Record that the action has ended
  gpu.runbooks.attempt:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    state: done
    summary: "carried out {{ runbook_name }}"
