---
# Fences and drains one node, restarts its crashed fabric daemon, proves it healthy and releases it.
#
#   ansible-playbook playbooks/service_restart.yml --limit gpu01 [--check]
#
# Its last line says how it ended and what to do next. See docs/runbooks/service_restart.md.
- name: Start Fabric Manager or IMEX again
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  roles:
    - gpu.runbooks.service_restart
