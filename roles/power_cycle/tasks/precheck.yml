---
- name: Check that the BMC answers and belongs to this node
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: bmc
    rolespec_validate: false
  vars:
    runbook_bmc_state: checked
  # A dead node is fenced first, even if its BMC does not answer.
  when: not runbook_run.node_is_down
