---
- name: Refuse variables that the exporter or Slurm could not use
  ansible.builtin.assert:
    that:
      - dcgm_exporter_extra_counters | reject('match', 'DCGM_\w+, *(gauge|counter|label), *[^,"\n]+$') | list | length == 0
      - dcgm_exporter_slurm_hooks | reject('abs') | list | length == 0
    fail_msg: >-
      Each of dcgm_exporter_extra_counters must be like "DCGM_FI_DEV_FAN_SPEED, gauge, Help without commas",
      and each of dcgm_exporter_slurm_hooks an absolute path.
    quiet: true

- name: Look for the GPU Operator or another exporter
  ansible.builtin.shell: |
    test ! -d /run/nvidia/validations || echo operator
    ! systemctl is-active --quiet dcgm-exporter.service || echo exporter
  register: dcgm_exporter_others
  changed_when: false
  check_mode: false

- name: Refuse to run beside another exporter
  ansible.builtin.assert:
    that: dcgm_exporter_others.stdout == ''
    fail_msg: >-
      {{ 'The GPU Operator runs the exporter here. Use --skip-tags exporter, and give it our counters (docs/monitoring.md).'
      if 'operator' in dcgm_exporter_others.stdout
      else "The unit dcgm-exporter is running, which is not the one of NVIDIA's package. Disable it, or use --skip-tags exporter." }}
    quiet: true

- name: Look for the site's own scripts at the hooks' paths
  ansible.builtin.command:
    argv: [grep, --no-messages, --files-without-match, --fixed-strings, gpu.runbooks.dcgm_exporter, --, "{{ item }}"]
  loop: "{{ dcgm_exporter_slurm_hooks }}"
  register: dcgm_exporter_foreign
  changed_when: false
  failed_when: false
  check_mode: false

- name: Refuse to replace a site's script
  ansible.builtin.assert:
    that: dcgm_exporter_taken | length == 0
    fail_msg: "{{ dcgm_exporter_taken | join(', ') }}: this script is not ours. Give dcgm_exporter_slurm_hooks a new path, and call that from it."
    quiet: true
  vars:
    dcgm_exporter_taken: "{{ dcgm_exporter_foreign.results | map(attribute='stdout') | select | list }}"
