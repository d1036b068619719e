---
- name: Record the outcome
  ansible.builtin.set_fact:
    runbook_outcome: >-
      {{ runbook_latest | gpu.runbooks.outcome(inventory_hostname, runbook_failure, runbook_failed_task) }}
  vars:
    # Ansible sets neither when a hook's file cannot be parsed.
    runbook_failure: "{{ ansible_failed_result | default({'failed': true}) }}"
    runbook_failed_task: "{{ ansible_failed_task.name | default('', true) }}"
    # The fact may be an earlier run's, in this play or from the fact cache.
    runbook_latest: >-
      {{ runbook_run if ansible_facts.gpu_runbook.id | default('') == runbook_started.id else runbook_started }}
