---
- name: Run the checks of the runbook and the site
  ansible.builtin.include_tasks: other_checks.yml
  when: (runbook_validation | length > 0 or 'validate' in runbook_steps_also | default([])) and not ansible_check_mode

# The ledger may have been lost, with its record that a mount had failed only here.
- name: Find out whether a shared file system that had failed works on other nodes
  ansible.builtin.include_tasks: ask_about_mounts.yml
  when: runbook_found.failed_mounts | default([]) | length > 0

# Last, so that it sees any fault that the other checks caused.
- name: Validate the node
  gpu.runbooks.validate:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    neighbours: "{{ runbook_neighbours_mounts }}"
