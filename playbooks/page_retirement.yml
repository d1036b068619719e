---
# Activates a pending row remap or page retirement, and proves that nothing is pending any more.
#
#   ansible-playbook playbooks/page_retirement.yml --limit gpu01 [--check]
#
# Its last line says how it ended and what to do next. See docs/runbooks/page_retirement.md.
- name: Retire bad memory
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  roles:
    - gpu.runbooks.page_retirement
