---
DOCUMENTATION:
  name: neighbours
  short_description: Choose the nodes to ask about a silent node
  description: The two nodes next to it in its group, and one far away.
  options:
    _input:
      description: The silent node.
      type: str
      required: true
    group:
      description: The names of the GPU nodes.
      type: list
      elements: str
      required: true
EXAMPLES: |
  asked: "{{ inventory_hostname | gpu.runbooks.neighbours(groups.gpu_nodes) }}"
RETURN:
  _value:
    description: Up to three other nodes.
    type: list
    elements: str
