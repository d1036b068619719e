---
# A node that is faulty or dead is fenced first, even if nothing more can be done for it.
- name: Stop, since no repair could be recorded
  gpu.runbooks.stop:
    reason: ledger_unusable
    msg: "{{ runbook_run.ledger_error }}"
  when: runbook_run.ledger_error | length > 0

- name: See that the dead node's BMC answers, and is its own
  ansible.builtin.import_tasks: ../bmc.yml
  vars:
    runbook_bmc_state: checked
  when: runbook_run.acts
