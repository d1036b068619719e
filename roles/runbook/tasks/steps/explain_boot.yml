---
- name: Ask the BMC what restarted the node
  ansible.builtin.import_tasks: ../bmc.yml
  vars:
    runbook_bmc_state: explained
  ignore_errors: true # noqa: ignore-errors (the imported task registers its result)

- name: Count the power cycle only if it caused this boot
  gpu.runbooks.attempt:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    state: booted
    other_cause: "{{ runbook_bmc_result.other_cause | default('') }}"
