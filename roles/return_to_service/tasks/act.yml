---
- name: Record any new GPU, and count the open faults as repaired
  gpu.runbooks.attempt:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    state: visited
    summary: noted any new board
