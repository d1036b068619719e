---
# monitoring_config: the site's file. monitoring_check: the command that validates it. monitoring_wired: the decision.
- name: Check the variables
  ansible.builtin.import_tasks: preflight.yml

- name: Require that the site's settings are valid as they are
  ansible.builtin.command: "{{ monitoring_check }} {{ monitoring_config | quote }}"
  changed_when: false
  check_mode: false

- name: Read the site's settings
  ansible.builtin.slurp:
    src: "{{ monitoring_config }}"
  register: monitoring_read
  no_log: true

- name: Work out the new settings
  ansible.builtin.set_fact:
    monitoring_plan: "{{ monitoring_wired }}"
  no_log: true

- name: Refuse settings that cannot be added to safely
  ansible.builtin.assert:
    that: monitoring_plan.refusal == ''
    fail_msg: "{{ monitoring_config }} is left as it is. {{ monitoring_plan.refusal }}"
    quiet: true
