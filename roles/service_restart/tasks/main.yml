---
- name: Go through the life cycle
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
  vars:
    runbook_name: service_restart
    runbook_steps: gpu.runbooks.service_restart
