---
- name: Diagnose the node against the scheduler's count of its GPUs
  gpu.runbooks.snapshot:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    reported_gpus: "{{ runbook_reported_gpus }}"
  register: runbook_found
