---
- name: Run the site's tasks before the drain
  ansible.builtin.include_tasks: "{{ runbook_hook }}"
  loop: "{{ runbook_before_drain }}"
  loop_control:
    loop_var: runbook_hook
  when: not (runbook_run.node_is_down or runbook_leaves_jobs_running)

- name: Drain the running jobs
  ansible.builtin.import_tasks: drain_round.yml

- name: Prepare the action
  ansible.builtin.include_tasks: before_act.yml
  when: runbook_run.acts and (runbook_before_act | length > 0 or runbook_scheduler == 'kubernetes')
