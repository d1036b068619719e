---
- name: Check whether a node that does not answer is dead
  ansible.builtin.include_tasks: liveness.yml
  vars:
    runbook_found_silent: "{{ runbook_run }}"
  when: runbook_found.ansible_facts.gpu_runbook.node_is_down and runbook_name != 'drain_and_reboot'

- name: Refuse what this runbook cannot cure
  gpu.runbooks.stop:
    reason: "{{ runbook_refusal.reason }}"
    msg: "{{ runbook_refusal.msg }}"
  when: runbook_run.acts and runbook_refusal | length > 0

- name: Run the runbook's own pre-check
  ansible.builtin.include_role:
    name: "{{ runbook_steps }}"
    tasks_from: precheck
  when: runbook_run.acts and 'precheck' in runbook_steps_also | default([])
