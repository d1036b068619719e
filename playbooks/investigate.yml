---
# Says what is wrong with each node and which runbook it needs. Disturbs nothing.
#
#   ansible-playbook playbooks/investigate.yml [--limit gpu01]
- name: Investigate GPU nodes
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  tasks:
    - name: Diagnose
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: investigate
