---
- name: Run a quick validation first
  gpu.runbooks.validate:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    final: false

- name: Run the runbook's own validation
  ansible.builtin.include_role:
    name: "{{ runbook_steps }}"
    tasks_from: validate
  when: "'validate' in runbook_steps_also | default([])"

- name: Run the site's checks
  ansible.builtin.include_tasks: "{{ runbook_hook }}"
  loop: "{{ runbook_validation }}"
  loop_control:
    loop_var: runbook_hook
