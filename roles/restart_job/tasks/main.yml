---
- name: Go through the life cycle
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: mitigate
  vars:
    runbook_name: restart_job
    runbook_steps: gpu.runbooks.restart_job
    runbook_steps_also: [precheck]
    runbook_always_acts: "{{ runbook_job not in [none, ''] }}"
