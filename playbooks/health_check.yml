---
# Checks every node and ends with one table. Only with health_check_deep are idle nodes fenced and put under load.
#
#   ansible-playbook playbooks/health_check.yml [-e health_check_deep=true] [--check]
#
# It fails for each node that is faulty or could not be checked. See docs/runbooks/health_check.md.
- name: Sweep the fleet
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  # The budget depends on the nodes keeping in step.
  strategy: ansible.builtin.linear
  roles:
    - gpu.runbooks.health_check
