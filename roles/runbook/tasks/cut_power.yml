---
- name: Confirm the fault and save the node's state
  gpu.runbooks.restart:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    state: prepared
  register: runbook_restart # noqa: var-naming[no-role-prefix] (the life cycle reads it)
  when: not runbook_run.node_is_down

- name: Cycle the power
  when: runbook_restart.go_on | default(true)
  block:
    - name: Check the fence, and note the restart in it
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: scheduler
        rolespec_validate: false
      vars:
        runbook_fence_state: restarting

    - name: Log the reason on the node
      gpu.runbooks.restart:
        run: "{{ runbook_run }}"
        settings: "{{ runbook_settings }}"
        state: losing_power
      when: runbook_restart is not skipped

    - name: Cut the power and restore it
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: bmc
        rolespec_validate: false
      vars:
        runbook_bmc_state: cycled

    # If this fails, the next step finds out why.
    - name: Note in the fence that the power was cut
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: scheduler
        rolespec_validate: false
      vars:
        runbook_fence_state: power_cut
      ignore_errors: true # noqa: ignore-errors (the imported task registers its result)
      when: runbook_scheduler != 'none' and not ansible_check_mode

    - name: Record how the node was restarted
      ansible.builtin.set_fact:
        runbook_restarted_by: "{{ runbook_bmc_result.summary }}" # noqa: var-naming[no-role-prefix] (the life cycle reads it)
