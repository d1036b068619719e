---
# A task outlives a playbook that is killed or paused. So jobs are moved only as a task starts, and each move needs a new one.
- name: Move the work that is due, and wait for the rest
  ansible.builtin.import_tasks: ../scheduler.yml
  vars:
    runbook_fence_state: drained

- name: Go on with the drain
  ansible.builtin.include_tasks: "{{ role_path }}/tasks/steps/drain_round.yml"
  when: runbook_run.drain_started_at > 0
