---
# Fences one cloud guest, has its provider replace it, proves the new machine healthy and releases it.
# The guest's local disks are lost.
#
#   ansible-playbook playbooks/replace_node.yml --limit gpu01 [--check]
#
# Its last line says how it ended and what to do next. See docs/runbooks/replace_node.md.
- name: Replace a cloud guest
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  roles:
    - gpu.runbooks.replace_node
