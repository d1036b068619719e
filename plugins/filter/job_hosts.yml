---
DOCUMENTATION:
  name: job_hosts
  short_description: Find a job's nodes in the inventory
  description: A host's name in the scheduler is its C(runbook_scheduler_node), or else its short name.
  options:
    _input:
      description: The scheduler's names for the job's nodes.
      type: list
      required: true
    group:
      description: The hosts among which to look.
      type: list
      required: true
    hostvars:
      description: Ansible's C(hostvars).
      type: dict
      required: true
EXAMPLES: |
  hosts: "{{ found.job.nodes | gpu.runbooks.job_hosts(groups.gpu_nodes, hostvars) }}"
RETURN:
  _value:
    description: By the scheduler's name, the inventory's. A node that the inventory lacks is left out.
    type: dict
