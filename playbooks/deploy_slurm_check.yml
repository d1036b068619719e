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

# Only if the inventory has that group. See docs/jobs.md#starting-by-itself.
- name: Have Slurm's controllers report failed jobs
  hosts: "{{ groups.slurm_controllers | default('!all') }}"
  gather_facts: false
  become: true
  any_errors_fatal: true
  tasks:
    - name: Deploy the report
      ansible.builtin.import_role:
        name: gpu.runbooks.slurm_check
        tasks_from: controller
      when: slurm_check_service_url is not none
