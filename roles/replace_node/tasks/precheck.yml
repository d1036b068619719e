---
- name: Check that the provider can replace this node
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: provider
    rolespec_validate: false
  vars:
    runbook_provider_state: checked
  # A dead node is fenced first, even if its provider does not answer.
  when: not runbook_run.node_is_down
