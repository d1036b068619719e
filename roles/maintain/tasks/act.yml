---
- name: Reserve the node, in case someone lifts the fence
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: reserve_for_site_tasks

- name: Check the lease, the stop switches and the GPUs' users
  gpu.runbooks.attempt:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    state: unhindered

- name: Run the site's tasks
  ansible.builtin.include_tasks: "{{ maintain_file }}"
  loop: "{{ runbook_tasks }}"
  loop_control:
    loop_var: maintain_file

- name: Reload the driver or reboot
  ansible.builtin.include_role:
    name: "gpu.runbooks.{{ runbook_then }}"
    tasks_from: act
  when: runbook_then != 'nothing'
