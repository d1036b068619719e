---
# Says what would stop a repair on each node. Changes nothing, and sees most on an idle node.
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
