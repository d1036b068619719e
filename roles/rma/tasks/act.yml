---
- name: Load the cases of earlier AWX jobs
  ansible.builtin.include_tasks: read_records.yml
  when: awx_job_id is defined

- name: Check whether the case exists
  gpu.runbooks.rma_case:
    state: query
    run: "{{ runbook_run }}"
    node: "{{ inventory_hostname }}"
    folder: "{{ runbook_rma_dir }}"
    known: "{{ rma_records }}"
    filing: "{{ runbook_rma_filing }}"
    field_diagnostic: "{{ runbook_rma_field_diagnostic }}"
  register: rma_known

- name: Build the case
  when: rma_known.needs_evidence
  vars:
    rma_bundle: "{{ runbook_rma_dir }}/.{{ runbook_run.id }}.tar"
  block:
    - name: Pack the node's evidence
      gpu.runbooks.rma_evidence:
        run: "{{ runbook_run }}"
        settings: "{{ runbook_settings }}"
      register: rma_evidence

    - name: Fetch the evidence
      ansible.builtin.fetch:
        src: "{{ rma_evidence.path }}"
        dest: "{{ rma_bundle }}"
        flat: true

    - name: Write the report and the archive
      gpu.runbooks.rma_case:
        state: built
        run: "{{ runbook_run }}"
        node: "{{ inventory_hostname }}"
        folder: "{{ runbook_rma_dir }}"
        known: "{{ rma_records }}"
        filing: "{{ runbook_rma_filing }}"
        field_diagnostic: "{{ runbook_rma_field_diagnostic }}"
        snapshot: "{{ runbook_found.snapshot }}"
        evidence: "{{ rma_evidence }}"
        bundle: "{{ rma_bundle }}"
        template: "{{ runbook_rma_template or role_path ~ '/templates/report.md.j2' }}"

- name: File the case
  block:
    - name: Wait for approval to file it
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: approval

    - name: Send the case to the tracker
      gpu.runbooks.rma_case:
        state: filed
        run: "{{ runbook_run }}"
        node: "{{ inventory_hostname }}"
        folder: "{{ runbook_rma_dir }}"
        known: "{{ rma_records }}"
        filing: "{{ runbook_rma_filing }}"
  always:
    - name: Export the case from the AWX job
      ansible.builtin.include_tasks: export.yml
      when: awx_job_id is defined and not ansible_check_mode
