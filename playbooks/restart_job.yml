---
# Signals one job, gives it time to checkpoint, and puts it back in the queue. The node stays in service.
#
#   ansible-playbook playbooks/restart_job.yml --limit gpu01 [--check] [-e runbook_job=1234]
#
# Its last line says how it ended and what to do next. See docs/runbooks/restart_job.md.
- name: Restart a stalled job
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  roles:
    - gpu.runbooks.restart_job
