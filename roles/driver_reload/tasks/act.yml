---
- name: Stop what uses the driver
  gpu.runbooks.reload:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
  register: driver_reload_stopped

- name: Reload the modules
  when: driver_reload_stopped.prepared is defined and not driver_reload_stopped.prepared.driver.in_container
  block:
    - name: Check the fence
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: scheduler
        rolespec_validate: false
      vars:
        runbook_fence_state: reserved

    - name: Unload and load the modules, and restore the node
      gpu.runbooks.reload:
        run: "{{ runbook_run }}"
        settings: "{{ runbook_settings }}"
        snapshot: "{{ driver_reload_stopped.prepared }}"

- name: Reload the driver through the GPU Operator
  when: driver_reload_stopped.prepared is defined and driver_reload_stopped.prepared.driver.in_container
  block:
    - name: Check the fence
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: scheduler
        rolespec_validate: false
      vars:
        runbook_fence_state: reserved

    - name: Check that the driver's pod may be restarted
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: scheduler
        rolespec_validate: false
      vars:
        runbook_fence_state: driver_restarted
      check_mode: true

    - name: Record that the reload starts
      gpu.runbooks.attempt:
        run: "{{ runbook_run }}"
        settings: "{{ runbook_settings }}"
        state: issued

    - name: Restart the driver's pod
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: scheduler
        rolespec_validate: false
      vars:
        runbook_fence_state: driver_restarted

    - name: Restore the node
      gpu.runbooks.attempt:
        run: "{{ runbook_run }}"
        settings: "{{ runbook_settings }}"
        state: done
        summary: restarted the driver's pod
