---
- name: Choose the job, so that an approval and the restart are about that one
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: scheduler
  vars:
    runbook_fence_state: job_chosen
    runbook_fence_subject: "{{ '' if runbook_job is none else runbook_job | string }}"
