---
- name: Refuse a change that has no tasks
  gpu.runbooks.stop:
    reason: bad_setting
    msg: Name task files in runbook_tasks, or a restart in runbook_then.
  when: runbook_tasks | length == 0 and runbook_then == 'nothing'
