---
# The act of power_cycle and of replace_node. The node may be dead.
- name: Confirm the fault and save the node's state
  gpu.runbooks.restart:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    state: prepared
  register: runbook_restart
  when: not runbook_run.node_is_down

- name: Cut the power
  when: runbook_restart.go_on | default(true)
  block:
    - name: Check the fence, and note the restart in it
      ansible.builtin.import_tasks: scheduler.yml
      vars:
        runbook_fence_state: restarting

    - name: Log the reason on the node
      gpu.runbooks.restart:
        run: "{{ runbook_run }}"
        settings: "{{ runbook_settings }}"
        state: losing_power
      when: runbook_restart is not skipped

    - name: Have the BMC cut the power and restore it
      ansible.builtin.import_tasks: bmc.yml
      vars:
        runbook_bmc_state: cycled
      when: runbook_name == 'power_cycle'

    - name: Have the provider replace the node
      ansible.builtin.include_tasks: provider.yml
      vars:
        runbook_provider_state: replaced
      when: runbook_name == 'replace_node'

    # If this fails, the next step finds out why.
    - name: Note in the fence that the power was cut
      ansible.builtin.import_tasks: scheduler.yml
      vars:
        runbook_fence_state: power_cut
      ignore_errors: true # noqa: ignore-errors (the imported task registers its result)
      when: runbook_scheduler != 'none' and not ansible_check_mode

    - name: Record how the node was restarted
      ansible.builtin.set_fact:
        runbook_restarted_by: "{{ runbook_bmc_result.summary | default('replaced by the provider') }}"
