---
# Quarantines a node, builds a case for each faulty board, and files it once.
#
#   ansible-playbook playbooks/rma.yml --limit gpu01 [--check] [-e runbook_rma_field_diagnostic=fieldiag.log]
#
# Its last line says how it ended and what to do next. See docs/runbooks/rma.md.
- name: Hold a node and file its RMA case
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  roles:
    - gpu.runbooks.rma
