---
# An AWX job's disk is thrown away.
- name: Pack the node's cases
  gpu.runbooks.rma_case:
    state: exported
    run: "{{ runbook_run }}"
    node: "{{ inventory_hostname }}"
    folder: "{{ runbook_rma_dir }}"
    known: "{{ rma_records }}"
  register: rma_exported

- name: Publish the cases as the job's artifact
  ansible.builtin.set_stats:
    data:
      gpu_runbooks_rma: "{{ rma_exported.cases }}"
  when: rma_exported.cases | length > 0

- name: Leave their records on the node, for the next job
  gpu.runbooks.rma_record:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    records: "{{ rma_exported.records }}"
  when: rma_exported.cases | length > 0 and not runbook_run.node_is_down
