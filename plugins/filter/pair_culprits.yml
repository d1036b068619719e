---
DOCUMENTATION:
  name: pair_culprits
  short_description: Name the nodes that failed a network test in pairs
  description: Such a node has never passed, and has failed with two partners, of which one is good.
  options:
    _input:
      description: The pairs of all rounds, each with its C(client), C(server) and C(speeds).
      type: list
      required: true
EXAMPLES: |
  culprits: "{{ results | gpu.runbooks.pair_culprits }}"
RETURN:
  _value:
    description: By node, the evidence against it.
    type: dict
