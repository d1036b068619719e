---
- name: Wait for the new boot
  gpu.runbooks.boot:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    how: "{{ runbook_restarted_by | default('restarted') }}"
    backup: "{{ runbook_restart.backup | default({}) }}"

- name: Find out whether a killed run's power cycle happened
  ansible.builtin.include_tasks: explain_boot.yml
  when: runbook_run.resumed_runbook == 'power_cycle' and not runbook_run.has_cut_power

- name: Check the fence after the boot
  ansible.builtin.import_tasks: ../scheduler.yml
  vars:
    runbook_fence_state: fenced
