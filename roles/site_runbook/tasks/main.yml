---
- name: Go through the life cycle
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
  vars:
    runbook_name: "{{ runbook_site }}"
    runbook_steps: gpu.runbooks.site_runbook
    runbook_steps_also: [precheck]
