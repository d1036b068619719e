---
# Checks that Ansible can log in, become root, read the GPUs and ask the scheduler. Changes nothing.
#
#   ansible-playbook playbooks/doctor.yml [--limit gpu01]
- name: Check that repairs could run
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  tasks:
    - name: Check access
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: doctor
