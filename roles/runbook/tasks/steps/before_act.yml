---
- name: Run the site's tasks before the action
  when: runbook_before_act | length > 0 and not runbook_run.node_is_down
  block:
    - name: Reserve the node, in case someone lifts the fence
      ansible.builtin.import_tasks: ../reserve_for_site_tasks.yml

    - name: Run each task file
      ansible.builtin.include_tasks: "{{ runbook_hook }}"
      loop: "{{ runbook_before_act }}"
      loop_control:
        loop_var: runbook_hook

    - name: Check the fence after the site's tasks
      ansible.builtin.import_tasks: ../reserve_for_site_tasks.yml

- name: Pause the GPU Operator's pods
  ansible.builtin.import_tasks: ../scheduler.yml
  vars:
    runbook_fence_state: operands_paused
  when: runbook_scheduler == 'kubernetes' and not runbook_run.node_is_down
