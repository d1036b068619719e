---
- name: Write the acceptance report
  gpu.runbooks.acceptance:
    state: reported
    folder: "{{ burn_in_report_dir }}"
    outcome: "{{ runbook_outcome }}"
  register: burn_in_reported

# AWX gets it as an artifact, which outlasts the job's own disk.
- name: Publish the report
  ansible.builtin.set_stats:
    data:
      gpu_runbooks_burn_in: "{{ {inventory_hostname: burn_in_reported.report} }}"
      gpu_runbooks_burn_in_markdown: "{{ {inventory_hostname: burn_in_reported.markdown} }}"

- name: Show the report's location
  ansible.builtin.debug:
    msg: "{{ burn_in_reported.msg }}"
