---
- name: Load the cases of earlier AWX jobs
  ansible.builtin.include_tasks: read_records.yml
  when: awx_job_id is defined

- name: Close the node's RMA cases
  gpu.runbooks.rma_case:
    state: closed
    run: "{{ runbook_run }}"
    node: "{{ inventory_hostname }}"
    folder: "{{ runbook_rma_dir }}"
    known: "{{ rma_records }}"
    filing: "{{ runbook_rma_filing }}"
    snapshot: "{{ runbook_found.snapshot }}"

- name: Export the cases from the AWX job
  ansible.builtin.include_tasks: export.yml
  when: awx_job_id is defined and not ansible_check_mode
