---
# Fences and drains one node, resets its faulty GPUs, proves them healthy and releases it.
#
#   ansible-playbook playbooks/gpu_reset.yml --limit gpu01 [--check] [-e runbook_gpu=3]
#
# Its last line says how it ended and what to do next. See docs/runbooks/gpu_reset.md.
- name: Reset faulty GPUs
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  roles:
    - gpu.runbooks.gpu_reset
