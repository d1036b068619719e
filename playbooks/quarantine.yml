---
# Fences a faulty node and leaves it for a person. Running jobs go on; repairs leave it alone.
#
#   ansible-playbook playbooks/quarantine.yml --limit gpu01 [--check] [-e runbook_force=true]
#
# Its last line says how it ended and what to do next. See docs/runbooks/quarantine.md.
- name: Quarantine a node
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  roles:
    - gpu.runbooks.quarantine
