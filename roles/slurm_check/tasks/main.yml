---
- name: Install or remove the check
  gpu.runbooks.slurm_check:
    hooks: "{{ slurm_check_hooks if slurm_check_state == 'present' else [] }}"
    folder: "{{ slurm_check_dir }}"
    conf: "{{ slurm_check_conf }}"
    edit_conf: "{{ slurm_check_edit_conf }}"
    interval: "{{ slurm_check_interval }}"
    environment: "{{ slurm_check_environment }}"
    wait: "{{ slurm_check_wait }}"
    boot_grace: "{{ slurm_check_boot_grace }}"
    drain_unchecked: "{{ slurm_check_drain_unchecked }}"
    settings:
      expected_gpus: "{{ runbook_expected_gpus | default(omit) }}"
      expected_parts: "{{ runbook_expected_parts | default(omit) }}"
      partition_keys: "{{ runbook_partition_keys | default(omit) }}"
      mounts: "{{ runbook_mounts | default(omit) }}"
      checks: "{{ runbook_checks | default(omit) }}"
      services: "{{ runbook_services | default(omit) }}"
      probe_timeout: "{{ runbook_probe_timeout | default(omit) }}"
      rules: "{{ runbook_rules | default(omit) }}"
      thresholds: "{{ runbook_thresholds | default(omit) }}"
  register: slurm_check_result

- name: Say what slurm.conf needs
  ansible.builtin.debug:
    msg: "{{ slurm_check_result.edits + ([] if slurm_check_result.edited else [slurm_check_advice]) }}"
  vars:
    slurm_check_advice: >-
      This takes effect only with those changes. Make them and run `scontrol reconfigure`,
      or run again with -e slurm_check_edit_conf=true.
  when: slurm_check_result.edits | length > 0

# Once, and only when every node has the scripts that slurm.conf now names.
- name: Have Slurm read its settings again # noqa: run-once[task] (the playbook has one batch)
  ansible.builtin.command: scontrol reconfigure
  environment: "{{ {'SLURM_CONF': slurm_check_conf} | combine(slurm_check_environment) }}"
  run_once: true
  changed_when: true
  when: ansible_play_hosts | map('extract', hostvars, ['slurm_check_result', 'edited']) | select('true') | list | length > 0
