---
- name: Have the provider replace the node
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: cut_power
    rolespec_validate: false
