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

- name: Put it into effect
  ansible.builtin.import_tasks: configure.yml
