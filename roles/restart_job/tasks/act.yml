---
- name: Signal the job to checkpoint, or requeue it at once
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: scheduler
    rolespec_validate: false
  vars:
    runbook_fence_state: job_restarted

# A separate task, so that a playbook that is killed or paused during the grace period requeues nothing.
- name: Requeue the job after its grace period
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: scheduler
    rolespec_validate: false
  vars:
    runbook_fence_state: job_restarted
  when: runbook_run.drain_started_at > 0
