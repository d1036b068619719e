---
- name: Have the job save its work, or else move it
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: scheduler
  vars:
    runbook_fence_state: job_restarted

# A task of its own, so that a playbook that is killed or paused during the grace does not get here.
- name: Requeue it after its grace
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: scheduler
  vars:
    runbook_fence_state: job_restarted
  when: runbook_run.drain_started_at > 0
