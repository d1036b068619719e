---
# A site's runbook supplies only its tasks. The ledger is kept for it here.
- name: Keep new work off the node, whatever becomes of the fence
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: reserve_for_site_tasks

- name: Write down that the act begins
  gpu.runbooks.attempt:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    state: issued
  register: site_runbook_attempt

- name: Run the site's runbook
  ansible.builtin.include_role:
    name: "{{ runbook_name }}"
  when: site_runbook_attempt.go_on

- name: Write down that it has ended
  gpu.runbooks.attempt:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    state: done
    summary: "carried out {{ runbook_name }}"
