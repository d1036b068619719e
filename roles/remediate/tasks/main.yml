---
- name: Diagnose
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: look

- name: Choose the repair
  ansible.builtin.set_fact:
    remediate_choice: "{{ runbook_outcome | gpu.runbooks.next_rung }}"

- name: Run the repair
  ansible.builtin.include_role:
    name: "gpu.runbooks.{{ remediate_choice.role }}"
  vars:
    runbook_site: "{{ remediate_choice.runbook }}"
    runbook_approved: "{{ remediate_is_allowed or not remediate_choice.is_drastic }}"
    runbook_was_silent: "{{ remediate_choice.outcome.reason == 'unreachable' }}"
    runbook_already_fenced: "{{ remediate_choice.outcome.run.fenced }}"
    runbook_may_go_on: "{{ runbook_allow_reboot | bool }}"
    runbook_how_to_approve: Run again with -e runbook_allow_{{ 'replace' if remediate_replaces else 'reboot' }}=true to give it.
    remediate_replaces: "{{ remediate_choice.runbook == 'replace_node' }}"
    remediate_is_allowed: "{{ (runbook_allow_replace if remediate_replaces else runbook_allow_reboot) | bool }}"
  when: remediate_choice.runbook is not none

- name: Conclude without a repair
  ansible.builtin.set_fact:
    runbook_outcome: "{{ remediate_choice.outcome }}" # noqa: var-naming[no-role-prefix] (the life cycle reads it)
  when: remediate_choice.runbook is none

- name: Report the outcome
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: steps/report
  when: remediate_choice.runbook is none

# AWX gives a job's artifacts to the later jobs of its workflow, as extra variables.
- name: Limit the workflow's approval to the jobs in this plan
  ansible.builtin.set_stats:
    data:
      runbook_approved_jobs: "{{ runbook_outcome.job_plan_ids | join(' ') or 'none' }} "
  when: ansible_check_mode and awx_workflow_job_id is defined
