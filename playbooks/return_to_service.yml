---
# After a technician's visit: notices new boards, burns the node in, releases it and closes its cases.
#
#   ansible-playbook playbooks/return_to_service.yml --limit gpu01 [--check]
#
# Its last line says how it ended and what to do next. See docs/runbooks/return_to_service.md.
- name: Return a repaired node to service
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  roles:
    - gpu.runbooks.return_to_service
