---
# For the runner and for AWX, which get it as an artifact.
- name: Publish the outcome
  ansible.builtin.set_stats:
    data:
      gpu_runbooks: "{{ {inventory_hostname: runbook_outcome} }}"

- name: Show the summary
  ansible.builtin.debug:
    msg: "{{ runbook_outcome.account }}"
  failed_when: not runbook_outcome.succeeded
