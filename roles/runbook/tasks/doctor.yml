---
# Each check runs whatever the others say, so that one pass shows everything to fix.
- name: Log in and run Python
  ansible.builtin.ping:
  become: false
  register: runbook_doctor_reach
  ignore_unreachable: true
  ignore_errors: true

- name: Read the node as root
  gpu.runbooks.snapshot:
    settings: "{{ runbook_settings }}"
  check_mode: true
  register: runbook_doctor_node
  ignore_errors: true
  when: runbook_doctor_reach.ping is defined

- name: Ask the scheduler
  ansible.builtin.import_tasks: scheduler.yml
  vars:
    runbook_fence_state: query
    runbook_run:
      runbook: doctor
      hostname: "{{ runbook_doctor_node.snapshot.hostname | default(none) }}"
  ignore_errors: true # noqa: ignore-errors (the imported task registers its result)
  when: runbook_scheduler != 'unset'

- name: Ask the BMC
  ansible.builtin.import_tasks: bmc.yml
  vars:
    runbook_bmc_state: checked
    runbook_found: "{{ runbook_doctor_node }}"
  ignore_errors: true # noqa: ignore-errors (the imported task registers its result)
  when: runbook_bmc | length > 0

- name: Evaluate the checks
  ansible.builtin.set_fact:
    runbook_checkup: >-
      {{ runbook_doctor_reach | gpu.runbooks.checkup(runbook_doctor_node, runbook_fence_result, runbook_bmc_result) }}

- name: Publish the checks
  ansible.builtin.set_stats:
    data:
      gpu_runbooks_doctor: "{{ {inventory_hostname: runbook_checkup} }}"

- name: Show the checks
  ansible.builtin.debug:
    var: runbook_checkup
  failed_when: runbook_checkup | rejectattr('ok') | list | length > 0
