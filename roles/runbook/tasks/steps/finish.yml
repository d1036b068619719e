---
# A failure here must not hide the outcome. A lease that is not released expires.
- name: Release the lease
  gpu.runbooks.finish:
    run: "{{ runbook_outcome.run }}"
    settings: "{{ runbook_settings }}"
    reason: "{{ runbook_outcome.reason }}"
  register: runbook_finished
  ignore_errors: true
  when: runbook_outcome.run.epoch > 0

- name: Clean up, hold the node and update the spares
  ansible.builtin.include_tasks: follow_up.yml
  when: not runbook_outcome.succeeded or runbook_outcome.held or runbook_spare_pool is truthy

- name: Report the run to the runner
  gpu.runbooks.report_run:
    outcome: "{{ runbook_outcome }}"
    snapshot: "{{ runbook_found.snapshot | default({}) }}"
    folder: "{{ runbook_state_dir }}"
    url: "{{ runbook_service_url }}"
    token: "{{ runbook_service_token }}"
  when: not (runbook_by_runner | bool or ansible_check_mode)
