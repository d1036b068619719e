---
- name: Cut the power and restore it
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: cut_power
    rolespec_validate: false
