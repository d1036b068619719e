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
      vars:
        runbook_fence_state: reserved

    - name: Unload and load them, and restore the node
      gpu.runbooks.reload:
        run: "{{ runbook_run }}"
        settings: "{{ runbook_settings }}"
        snapshot: "{{ driver_reload_stopped.prepared }}"

- name: Have the GPU Operator reload it
  when: driver_reload_stopped.prepared is defined and driver_reload_stopped.prepared.driver.in_container
  block:
    - name: Check the fence
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: scheduler
      vars:
        runbook_fence_state: reserved

    - name: See that its pod may be restarted
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: scheduler
      vars:
        runbook_fence_state: driver_restarted
      check_mode: true

    - name: Write down that the reload begins
      gpu.runbooks.attempt:
        run: "{{ runbook_run }}"
        settings: "{{ runbook_settings }}"
        state: issued

    - name: Restart the driver's pod
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: scheduler
      vars:
        runbook_fence_state: driver_restarted

    - name: Restore the node
      gpu.runbooks.attempt:
        run: "{{ runbook_run }}"
        settings: "{{ runbook_settings }}"
        state: done
        summary: restarted the driver's pod
