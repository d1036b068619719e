---
- name: Read all nodes of this node's cluster
  gpu.runbooks.fleet_status:
    scheduler: "{{ runbook_scheduler }}"
    node: "{{ runbook_scheduler_node }}"
    with_work: "{{ runbook_with_work | default(false) }}"
    timeout: "{{ runbook_scheduler_timeout }}"
  delegate_to: "{{ runbook_scheduler_host }}"
  become: "{{ runbook_scheduler_become }}"
  environment: "{{ runbook_scheduler_environment }}"
  register: runbook_fleet_status
  failed_when: false
  when: runbook_scheduler in ['slurm', 'kubernetes']

- name: Publish the answer
  ansible.builtin.set_stats:
    data:
      gpu_runbooks_fleet: "{{ {inventory_hostname: runbook_fleet_status.fleet_status | default(runbook_fleet_status.msg | default({}))} }}"
