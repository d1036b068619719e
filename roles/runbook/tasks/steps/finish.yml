---
# Nothing here may hide the outcome. A lease that is not given back runs out.
- name: Give the lease back
  gpu.runbooks.finish:
    run: "{{ runbook_outcome.run }}"
    settings: "{{ runbook_settings }}"
    reason: "{{ runbook_outcome.reason }}"
  register: runbook_finished
  ignore_errors: true
  when: runbook_outcome.run.epoch > 0

- name: See to what the outcome leaves behind
  ansible.builtin.include_tasks: follow_up.yml
  when: not runbook_outcome.succeeded or runbook_outcome.held or runbook_spare_pool is truthy
