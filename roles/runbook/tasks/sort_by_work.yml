---
- name: Ask whether the node has work
  ansible.builtin.import_tasks: scheduler.yml
  vars:
    runbook_fence_state: query
    runbook_run:
      runbook: maintain
  ignore_errors: true # noqa: ignore-errors (the imported task registers its result)
  when: runbook_scheduler != 'unset'

- name: Put it among the free or the busy nodes
  ansible.builtin.group_by:
    key: "runbook_{{ 'free' if runbook_run.scheduler_read | default(false) and not runbook_run.jobs else 'busy' }}_nodes"
  changed_when: false
