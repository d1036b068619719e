---
- name: Find out which system this is
  ansible.builtin.setup:
    gather_subset: ["!all", "!min", distribution, platform]

- name: Ask the driver for its version of CUDA
  ansible.builtin.command: timeout --kill-after 5 60 nvidia-smi --query --display=COMPUTE
  register: dcgm_exporter_smi
  changed_when: false
  failed_when: false
  check_mode: false

- name: Refuse a node whose packages cannot be chosen
  ansible.builtin.assert:
    that:
      - ansible_facts.os_family in ['Debian', 'RedHat']
      - dcgm_exporter_smi.stdout is search('CUDA (UMD )?Version *:\s*[0-9]')
    fail_msg: >-
      This needs a system of Debian's or Red Hat's family, and a working driver. The system is {{ ansible_facts.distribution }},
      and nvidia-smi said: {{ (dcgm_exporter_smi.stdout ~ dcgm_exporter_smi.stderr) | truncate(200) }}
    quiet: true

- name: Install the packages
  ansible.builtin.include_tasks:
    file: install_{{ ansible_facts.os_family | lower }}.yml
    apply:
      tags: [install]
