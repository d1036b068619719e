---
- name: Go through the life cycle
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
  vars:
    runbook_name: replace_node
    runbook_steps: gpu.runbooks.replace_node
    runbook_steps_also: [precheck]
