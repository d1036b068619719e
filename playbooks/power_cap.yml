---
# Lowers the power limit of hot GPUs, or restores it. The node stays in service.
#
#   ansible-playbook playbooks/power_cap.yml --limit gpu01 [--check] [-e runbook_lift=true]
#
# Its last line says how it ended and what to do next. See docs/runbooks/power_cap.md.
- name: Cap a hot GPU's power
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  roles:
    - gpu.runbooks.power_cap
