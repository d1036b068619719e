---
- name: Let DaemonSets start their pods, the driver's among them
  ansible.builtin.import_tasks: ../scheduler.yml
  vars:
    runbook_fence_state: untainted
  when: runbook_scheduler == 'kubernetes'

- name: Wait until the node is back
  ansible.builtin.include_tasks: boot.yml
  when: (runbook_run.awaits_boot or runbook_run.node_is_down) and not ansible_check_mode

- name: Run the site's tasks after the action
  ansible.builtin.include_tasks: "{{ runbook_hook }}"
  loop: "{{ runbook_after_act }}"
  loop_control:
    loop_var: runbook_hook
  when: (runbook_run.acts or runbook_run.resumes) and not runbook_run.node_is_down
