---
- name: See that the BMC answers, and is this node's
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: bmc
  vars:
    runbook_bmc_state: checked
  # A dead node is fenced first, BMC or not.
  when: not runbook_run.node_is_down
