---
# Fences and drains one node, reboots it, proves the new boot healthy and releases it.
#
#   ansible-playbook playbooks/drain_and_reboot.yml --limit gpu01 [--check] [-e runbook_restart_hung_jobs=true]
#
# Its last line says how it ended and what to do next. See docs/runbooks/drain_and_reboot.md.
- name: Reboot a faulty node
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  roles:
    - gpu.runbooks.drain_and_reboot
