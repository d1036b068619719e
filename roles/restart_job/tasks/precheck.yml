---
- name: Choose the job that the approval and the restart apply to
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: scheduler
    rolespec_validate: false
  vars:
    runbook_fence_state: job_chosen
    runbook_fence_subject: "{{ '' if runbook_job is none else runbook_job | string }}"
