---
- name: Take the node out of service
  block:
    - name: Pre-check
      ansible.builtin.import_tasks: steps/begin.yml

    - name: Fence
      ansible.builtin.import_tasks: scheduler.yml
      vars:
        runbook_fence_state: quarantined

    - name: Stop here if the action could not be recorded
      ansible.builtin.include_tasks: steps/cannot_act.yml
      when: runbook_steps is defined and runbook_run.ledger_error | length > 0

    - name: Act
      ansible.builtin.import_tasks: steps/act.yml
      when: runbook_steps is defined

    - name: Conclude
      ansible.builtin.import_tasks: steps/completed.yml
  rescue:
    - name: Note why the run stopped
      ansible.builtin.import_tasks: steps/stopped.yml

- name: Hold the node
  ansible.builtin.import_tasks: steps/finish.yml

- name: Report
  ansible.builtin.import_tasks: steps/report.yml
