---
- name: Check the fence
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: scheduler
    rolespec_validate: false
  vars:
    runbook_fence_state: reserved

- name: Restart the daemon
  gpu.runbooks.service_restart:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
