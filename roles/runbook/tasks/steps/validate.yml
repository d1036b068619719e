---
- name: Run the checks of the runbook, the site and other nodes
  ansible.builtin.include_tasks: more_validation.yml
  vars:
    runbook_has_own_checks: >-
      {{ (runbook_validation | length > 0 or 'validate' in runbook_steps_also | default([]))
         and not (ansible_check_mode or runbook_leaves_jobs_running) }}
  when: runbook_has_own_checks or runbook_found.failed_mounts | default([]) | length > 0

# Last, so that it sees any fault that the other checks caused.
- name: Validate the node
  gpu.runbooks.validate:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    neighbours: "{{ runbook_neighbours_mounts }}"
