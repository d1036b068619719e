---
DOCUMENTATION:
  name: sweep_summary
  short_description: Sum up a sweep
  description:
    - Puts the worst nodes first. A node without a row counts as unchecked.
    - A node with fewer GPUs than most of its model is degraded, unless a record gives its count.
  options:
    _input:
      description: The results of P(gpu.runbooks.sweep_row#filter).
      type: list
      elements: dict
      required: true
    nodes:
      description: The names of all the play's nodes.
      type: list
      elements: str
      required: true
EXAMPLES: |
  summary: "{{ rows | gpu.runbooks.sweep_summary(ansible_play_hosts_all) }}"
RETURN:
  _value:
    description: C(format), C(ok), C(counts), the rows as C(nodes), and the lines of the C(table).
    type: dict
