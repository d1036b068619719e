---
- name: Check the node
  ansible.builtin.import_tasks: preflight.yml

- name: Check for a repair, before the driver is asked anything
  ansible.builtin.import_tasks: no_repair.yml

- name: Install NVIDIA's packages
  ansible.builtin.import_tasks: install.yml
  tags: [install]

- name: Configure the exporter
  ansible.builtin.import_tasks: configure.yml

- name: Check again, since installing can take minutes
  ansible.builtin.import_tasks: no_repair.yml

- name: Run DCGM and the exporter
  ansible.builtin.import_tasks: run.yml
