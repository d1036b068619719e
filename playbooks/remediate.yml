---
# Diagnoses one node and runs the repair that is next for it. A reboot or more has to be allowed.
#
#   ansible-playbook playbooks/remediate.yml --limit gpu01 [--check] [-e runbook_allow_reboot=true]
#
# Its last line says how it ended and what to do next. See docs/runbooks/remediate.md.
- name: Diagnose a node and run its next repair
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  roles:
    - gpu.runbooks.remediate
