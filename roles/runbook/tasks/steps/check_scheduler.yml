---
- name: Refuse to guess the scheduler
  gpu.runbooks.stop:
    reason: bad_setting
    msg: runbook_scheduler is not set for this node. Set it to slurm, kubernetes or none in the inventory.
  when: runbook_scheduler == 'unset'

# A scheduler that does not answer is reported by the step that needs it.
- name: Read the node's record
  ansible.builtin.import_tasks: ../scheduler.yml
  vars:
    runbook_fence_state: query
    runbook_run:
      runbook: "{{ runbook_name }}"
  ignore_errors: true # noqa: ignore-errors (the imported task registers its result)

- name: Save the scheduler's GPU count in the run
  ansible.builtin.set_fact:
    runbook_started: "{{ runbook_started | combine({'scheduler_gpus': runbook_run.scheduler_gpus}) }}"
  when: runbook_fence_result is succeeded
