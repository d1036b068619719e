---
- name: Stop what uses the GPUs
  gpu.runbooks.reset:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
  register: gpu_reset_freed

- name: Reset the GPUs
  when: gpu_reset_freed.plan is defined
  block:
    - name: Check the fence
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: scheduler
        rolespec_validate: false
      vars:
        runbook_fence_state: reserved

    - name: Reset the GPUs and restore the node
      gpu.runbooks.reset:
        run: "{{ runbook_run }}"
        settings: "{{ runbook_settings }}"
        plan: "{{ gpu_reset_freed.plan }}"
