---
# A task costs time even when it is skipped, so steps that most repairs do not need are included, and share a condition.
- name: Repair the node
  block:
    - name: Pre-check
      ansible.builtin.import_tasks: steps/begin.yml

    - name: Fence
      ansible.builtin.import_tasks: scheduler.yml
      vars:
        runbook_fence_state: fenced
        runbook_fence_subject: "{{ 'drain' if runbook_approved | bool and runbook_needs_only_the_drain else '' }}"

    - name: Stop here if no repair is possible
      ansible.builtin.include_tasks: steps/cannot_act.yml
      when: runbook_run.node_is_down or runbook_run.ledger_error | length > 0

    - name: Approval
      ansible.builtin.import_tasks: approval.yml

    - name: Drain, unless the fence has found the node idle
      ansible.builtin.include_tasks: steps/drain.yml
      when: runbook_run.steps[-1].phase != 'drain'

    - name: Act
      ansible.builtin.import_tasks: steps/act.yml
      when: runbook_run.acts

    - name: Wait until the node is back, and run the site's tasks
      ansible.builtin.include_tasks: steps/after_act.yml
      when: runbook_run.awaits_boot or runbook_run.node_is_down or runbook_after_act | length > 0 or runbook_scheduler == 'kubernetes'

    - name: Validate
      ansible.builtin.import_tasks: steps/validate.yml
      when: not runbook_run.node_is_down

    - name: Release
      ansible.builtin.import_tasks: scheduler.yml
      vars:
        runbook_fence_state: released

    - name: Run the runbook's own last step
      ansible.builtin.include_role:
        name: "{{ runbook_steps }}"
        tasks_from: released
      when: "'released' in runbook_steps_also | default([])"

    - name: Conclude
      ansible.builtin.import_tasks: steps/completed.yml
  rescue:
    - name: Note why the run stopped
      ansible.builtin.import_tasks: steps/stopped.yml

- name: Release the lease, and hold the node if needed
  ansible.builtin.import_tasks: steps/finish.yml

- name: Report
  ansible.builtin.import_tasks: steps/report.yml
