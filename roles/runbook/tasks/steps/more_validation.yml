---
- name: Run the checks of the runbook and the site
  when: runbook_has_own_checks
  block:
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

# The ledger may have been lost, with its record that a mount had failed only here.
- name: Find out whether a shared file system that had failed works on other nodes
  ansible.builtin.import_tasks: ask_about_mounts.yml
  when: runbook_found.failed_mounts | default([]) | length > 0
