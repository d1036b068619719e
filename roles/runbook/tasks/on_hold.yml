---
- name: Give the hook what a run would have
  ansible.builtin.set_fact:
    runbook_outcome: "{{ runbook_given.outcome }}"
    runbook_run: "{{ runbook_given.outcome.run }}"
    runbook_found: "{{ runbook_given.found }}"
  vars:
    runbook_given: "{{ runbook_hold | b64decode | from_json }}"

- name: Run the site's runbook_on_hold tasks
  ansible.builtin.include_tasks: "{{ runbook_hook }}"
  loop: "{{ runbook_on_hold }}"
  loop_control:
    loop_var: runbook_hook

- name: Say that they have passed
  ansible.builtin.set_stats:
    data:
      gpu_runbooks_on_hold: true
