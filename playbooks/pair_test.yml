---
# Fences idle nodes for a moment, tests each alone, and then tests their network in pairs. A node that fails stays out.
#
#   ansible-playbook playbooks/pair_test.yml --limit gpu01,gpu02,gpu03,gpu04 [--check]
#
# See docs/jobs.md.
- name: Test idle nodes alone and in pairs
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  # The pairs depend on the nodes keeping in step.
  strategy: ansible.builtin.linear
  roles:
    - gpu.runbooks.pair_test
