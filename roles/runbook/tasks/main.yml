---
- name: Repair the node
  block:
    - name: Pre-check
      ansible.builtin.import_tasks: steps/begin.yml

    - name: Fence
      ansible.builtin.import_tasks: scheduler.yml
      vars:
        runbook_fence_state: fenced

    - name: Stop here if no repair is possible
      ansible.builtin.include_tasks: steps/cannot_act.yml
      when: runbook_run.node_is_down or runbook_run.ledger_error | length > 0

    - name: Approval
      ansible.builtin.import_tasks: approval.yml

    - name: Drain
      ansible.builtin.import_tasks: steps/drain.yml

    - name: Act
      ansible.builtin.import_tasks: steps/act.yml
      when: runbook_run.acts

    - name: Let DaemonSets start their pods, the driver's among them
      ansible.builtin.import_tasks: scheduler.yml
      vars:
        runbook_fence_state: untainted
      when: runbook_scheduler == 'kubernetes'

    - name: Wait until the node is back
      ansible.builtin.include_tasks: steps/boot.yml
      when: (runbook_run.awaits_boot or runbook_run.node_is_down) and not ansible_check_mode

    - name: Run the site's tasks after the action
      ansible.builtin.include_tasks: "{{ runbook_hook }}"
      loop: "{{ runbook_after_act }}"
      loop_control:
        loop_var: runbook_hook
      when: (runbook_run.acts or runbook_run.resumes) and not runbook_run.node_is_down

    - name: Validate
      ansible.builtin.import_tasks: steps/validate.yml
      when: not runbook_run.node_is_down

    - name: Let the GPU Operator's pods start again
      ansible.builtin.import_tasks: scheduler.yml
      vars:
        runbook_fence_state: operands_resumed
      when: runbook_scheduler == 'kubernetes'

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
