---
- name: Confirm the fault and save the node's state
  gpu.runbooks.restart:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    state: prepared
  register: runbook_restart # noqa: var-naming[no-role-prefix] (the life cycle reads it)

- name: Reboot
  when: runbook_restart.go_on
  block:
    - name: Check the fence, and note the restart in it
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: scheduler
        rolespec_validate: false
      vars:
        runbook_fence_state: restarting

    - name: Log the reason, and reboot
      gpu.runbooks.restart:
        run: "{{ runbook_run }}"
        settings: "{{ runbook_settings }}"
        state: rebooting

    - name: Record how the node was restarted
      ansible.builtin.set_fact:
        runbook_restarted_by: rebooted # noqa: var-naming[no-role-prefix] (the life cycle reads it)
