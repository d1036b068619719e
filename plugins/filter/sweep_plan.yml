---
DOCUMENTATION:
  name: sweep_plan
  short_description: Choose the nodes for a sweep's deep tests
  description: Takes idle nodes only, the least recently tested first, after any that a killed sweep left fenced.
  options:
    _input:
      description: For each node, its inspection's outcome as C(inspected), and C(deep) and C(allow_controller).
      type: list
      elements: dict
      required: true
    budget:
      description: C(max_nodes), C(at_once), C(max_seconds) and C(max_failures).
      type: dict
      required: true
    forks:
      description: How many nodes Ansible works on at a time.
      type: int
      required: true
EXAMPLES: |
  plan: "{{ candidates | gpu.runbooks.sweep_plan(budget, ansible_forks) }}"
RETURN:
  _value:
    description: The C(batches) of nodes, why the others are C(passed_over), and the seconds of C(lockstep) for a lease.
    type: dict
