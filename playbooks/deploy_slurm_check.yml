---
# Has Slurm check the GPUs before or after each job, or every few minutes. See docs/schedulers.md#the-slurm-check.
#
#   ansible-playbook playbooks/deploy_slurm_check.yml [--check] [-e slurm_check_edit_conf=true]
- name: Deploy the quick check for Slurm
  hosts: "{{ lookup('gpu.runbooks.hosts', slurm_check_hosts | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  # Slurm drains a node that lacks a script which slurm.conf names, so one failure stops the reconfiguring.
  any_errors_fatal: true
  roles:
    - gpu.runbooks.slurm_check
