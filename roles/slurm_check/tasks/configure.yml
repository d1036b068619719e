---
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
