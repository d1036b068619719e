---
# Fences one node, dead or alive, cuts its power through its BMC, proves it healthy and releases it.
#
#   ansible-playbook playbooks/power_cycle.yml --limit gpu01 [--check]
#
# Its last line says how it ended and what to do next. See docs/runbooks/power_cycle.md.
- name: Cycle a node's power
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  roles:
    - gpu.runbooks.power_cycle
