---
# Asks the scheduler which nodes are out of service. Changes nothing, and contacts no node.
#
# The runner starts it on one node of each cluster. See docs/on-call.md#what-is-out.
- name: Ask the scheduler about its nodes
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  tasks:
    - name: Ask and publish
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: fleet_status
