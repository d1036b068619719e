---
- name: Check the node
  ansible.builtin.import_tasks: preflight.yml

- name: Install NVIDIA's packages
  ansible.builtin.import_tasks: install.yml
  tags: [install]

- name: Configure the exporter
  ansible.builtin.import_tasks: configure.yml

- name: Check for a repair, just before anything starts
  ansible.builtin.import_tasks: no_repair.yml

- name: Run DCGM and the exporter
  ansible.builtin.import_tasks: run.yml
