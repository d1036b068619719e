---
DOCUMENTATION:
  name: burn_in_turns
  short_description: Admit nodes to a burn-in
  description: Refuses them all if the play has too many nodes, or too many that nobody has handed over.
  options:
    _input:
      description: For each node, its inspection's outcome as C(inspected), and C(take_over), C(adopt) and C(force).
      type: list
      elements: dict
      required: true
    max_nodes:
      description: How many nodes the play may have.
      type: int
      required: true
    max_taken:
      description: How many of them may burn in without having been handed over.
      type: int
      required: true
    forks:
      description: How many nodes Ansible works on at a time.
      type: int
      required: true
    seconds:
      description: How long the load and the NCCL test may take together.
      type: float
      required: true
EXAMPLES: |
  turns: "{{ applicants | gpu.runbooks.burn_in_turns(32, 1, ansible_forks, 4200) }}"
RETURN:
  _value:
    description: >-
      By node, its C(refusal) or an empty one, C(is_handed_over), the patterns that C(adopt) its fence, and the seconds
      of C(lockstep) for its lease.
    type: dict
