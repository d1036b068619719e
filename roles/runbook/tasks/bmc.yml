---
- name: "BMC: {{ runbook_bmc_state }}"
  gpu.runbooks.bmc:
    state: "{{ runbook_bmc_state }}"
    access: "{{ runbook_bmc }}"
    uuid: "{{ runbook_found.snapshot.system_uuid | default(runbook_system_uuid, true) | default('', true) }}"
    serial: "{{ runbook_found.snapshot.system_serial | default(runbook_system_serial, true) | default('', true) }}"
  delegate_to: "{{ runbook_bmc_host }}"
  become: false
  environment: "{{ runbook_bmc_environment }}"
  register: runbook_bmc_result
