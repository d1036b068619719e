---
# For new or repaired nodes: a long load, NCCL, a comparison with peers and a report. Releases those that pass.
#
#   ansible-playbook playbooks/burn_in.yml --limit rack12 --forks 32 [-e runbook_take_over=true] [--check]
#
# Its last lines say how each node ended and where its report is. See docs/runbooks/burn_in.md.
- name: Run a burn-in
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  # The admission and the comparison depend on the nodes keeping in step.
  strategy: ansible.builtin.linear
  roles:
    - gpu.runbooks.burn_in
