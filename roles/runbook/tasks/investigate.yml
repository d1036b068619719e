---
- name: Inspect
  ansible.builtin.import_tasks: look.yml

- name: Report
  ansible.builtin.import_tasks: steps/report.yml
