---
# Included, here and elsewhere, because each task costs time even when it is skipped.
- name: Prepare the action
  ansible.builtin.include_tasks: before_act.yml
  when: runbook_before_act | length > 0 or runbook_scheduler == 'kubernetes'

- name: Act
  ansible.builtin.import_tasks: own_act.yml
