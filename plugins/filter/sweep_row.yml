---
DOCUMENTATION:
  name: sweep_row
  short_description: Sum up one node of a sweep
  description: A node that could not be checked is never reported as healthy.
  options:
    _input:
      description: The node, as it was given to P(gpu.runbooks.sweep_plan#filter).
      type: dict
      required: true
    test:
      description: The outcome of its deep test, or an empty dictionary.
      type: dict
      required: true
    passed_over:
      description: Why it got none although it was due, or an empty text.
      type: str
      required: true
EXAMPLES: |
  row: "{{ candidate | gpu.runbooks.sweep_row({}, '') }}"
RETURN:
  _value:
    description: Its C(health), C(ok), C(service), C(gpus), C(deep_test), C(tested_at), C(runbook) and C(detail).
    type: dict
