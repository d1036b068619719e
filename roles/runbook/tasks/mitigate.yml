---
# For an action that leaves the node in service.
- name: Mitigate
  block:
    - name: Pre-check
      ansible.builtin.import_tasks: steps/begin.yml

    - name: Approval
      ansible.builtin.import_tasks: approval.yml

    - name: Act
      ansible.builtin.import_tasks: steps/act.yml

    - name: Conclude
      ansible.builtin.import_tasks: steps/completed.yml
  rescue:
    - name: Note why the run stopped
      ansible.builtin.import_tasks: steps/stopped.yml

- name: Release the lease
  ansible.builtin.import_tasks: steps/finish.yml

- name: Report
  ansible.builtin.import_tasks: steps/report.yml
