---
- name: Run the runbook's action
  ansible.builtin.include_role:
    name: "{{ runbook_steps }}"
    tasks_from: act
