---
# Fences and drains one node, reloads its driver, proves it healthy and releases it.
#
#   ansible-playbook playbooks/driver_reload.yml --limit gpu01 [--check]
#
# Its last line says how it ended and what to do next. See docs/runbooks/driver_reload.md.
- name: Reload the NVIDIA driver
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  roles:
    - gpu.runbooks.driver_reload
