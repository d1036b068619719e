---
- name: Read what earlier AWX jobs did with the node's cases
  gpu.runbooks.rma_record:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
  register: rma_on_node
  when: not runbook_run.node_is_down
