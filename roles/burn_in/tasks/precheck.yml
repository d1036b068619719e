---
- name: Check that the report can be written
  gpu.runbooks.acceptance:
    state: ready
    folder: "{{ burn_in_report_dir }}"
