---
# A node that is faulty or dead is fenced first, even if nothing more can be done for it.
- name: Stop, since no repair could be recorded
  gpu.runbooks.stop:
    reason: ledger_unusable
    msg: "{{ runbook_run.ledger_error }}"
  when: runbook_run.ledger_error | length > 0

- name: Check that the BMC answers and belongs to the dead node
  ansible.builtin.import_tasks: ../bmc.yml
  vars:
    runbook_bmc_state: checked
  when: runbook_run.acts and runbook_name != 'replace_node'

- name: Check that the provider can replace the dead node
  ansible.builtin.import_tasks: ../provider.yml
  vars:
    runbook_provider_state: checked
  when: runbook_run.acts and runbook_name == 'replace_node'
