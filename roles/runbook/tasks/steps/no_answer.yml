---
- name: Find out whether the node is dead
  block:
    - name: Ask the scheduler, the BMC and the neighbours
      ansible.builtin.import_tasks: liveness.yml
      vars:
        runbook_found_silent: "{{ runbook_outcome.run }}"

    - name: Add their answers to the outcome
      ansible.builtin.set_fact:
        runbook_outcome: "{{ runbook_run | gpu.runbooks.outcome(inventory_hostname, runbook_found) }}"
  rescue:
    - name: Note that the node is not known to be dead
      ansible.builtin.set_fact:
        runbook_outcome: "{{ runbook_outcome.run | gpu.runbooks.outcome(inventory_hostname, ansible_failed_result) }}"
