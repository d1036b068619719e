---
DOCUMENTATION:
  name: sweep_halt
  short_description: Say why a sweep may start no further deep test
  description: The sweep's time is up, or too many nodes have not passed.
  options:
    _input:
      description: The result of P(gpu.runbooks.sweep_plan#filter).
      type: dict
      required: true
    tests:
      description: The outcomes of the tests so far. Empty ones are ignored.
      type: list
      elements: dict
      required: true
    in_play:
      description: The nodes that Ansible has not dropped. Any other has not passed.
      type: list
      elements: str
      required: true
EXAMPLES: |
  halt: "{{ plan | gpu.runbooks.sweep_halt(tests, ansible_play_hosts) }}"
RETURN:
  _value:
    description: The reason, or an empty text.
    type: str
