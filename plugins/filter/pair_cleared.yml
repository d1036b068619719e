---
DOCUMENTATION:
  name: pair_cleared
  short_description: Name the nodes that passed a network test in pairs
  description: Such a node was in a pair that was as fast as the best. One pair alone clears nobody.
  options:
    _input:
      description: The pairs of all rounds, each with its C(client), C(server) and C(speeds).
      type: list
      required: true
EXAMPLES: |
  cleared: "{{ results | gpu.runbooks.pair_cleared }}"
RETURN:
  _value:
    description: The nodes' names.
    type: list
