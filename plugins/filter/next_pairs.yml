---
DOCUMENTATION:
  name: next_pairs
  short_description: Pair the nodes for the next round of a network test
  description: After the first round, each node of a pair that failed gets a good partner.
  options:
    _input:
      description: By node, its ports.
      type: dict
      required: true
    results:
      description: The earlier rounds' pairs, each with its C(client), C(server) and C(speeds).
      type: list
      required: true
EXAMPLES: |
  parts: "{{ ports | gpu.runbooks.next_pairs([]) }}"
RETURN:
  _value:
    description: By node, its C(server) or C(client), and the C(ports) that both have.
    type: dict
