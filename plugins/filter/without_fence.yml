---
DOCUMENTATION:
  name: without_fence
  short_description: Correct the outcome of a run whose fence was lifted
  description: A blocked run ends as C(fence_lifted). Any other keeps its status and its reason.
  options:
    _input:
      description: The outcome.
      type: dict
      required: true
EXAMPLES: |
  outcome: "{{ runbook_outcome | gpu.runbooks.without_fence }}"
RETURN:
  _value:
    description: The outcome, whose C(message) says that the node is no longer fenced.
    type: dict
