---
- name: Run the checks of the runbook and the site
  ansible.builtin.include_tasks: other_checks.yml
  when: (runbook_validation | length > 0 or 'validate' in runbook_steps_also | default([])) and not ansible_check_mode

# Last, so that it sees any fault that the other checks caused.
- name: Validate the node
  gpu.runbooks.validate:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
