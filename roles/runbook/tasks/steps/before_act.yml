---
- name: Run the site's tasks before the act
  when: runbook_before_act | length > 0 and not runbook_run.node_is_down
  block:
    - name: Keep new work off the node, whatever becomes of the fence
      ansible.builtin.import_tasks: ../reserve_for_site_tasks.yml

    - name: Run them
      ansible.builtin.include_tasks: "{{ runbook_hook }}"
      loop: "{{ runbook_before_act }}"
      loop_control:
        loop_var: runbook_hook

    - name: Check that the fence outlasted those tasks
      ansible.builtin.import_tasks: ../reserve_for_site_tasks.yml

- name: Have the GPU Operator's pods let go
  ansible.builtin.import_tasks: ../scheduler.yml
  vars:
    runbook_fence_state: operands_paused
  when: runbook_scheduler == 'kubernetes' and not runbook_run.node_is_down
