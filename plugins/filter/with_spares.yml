---
DOCUMENTATION:
  name: with_spares
  short_description: Add to an outcome what was done about spares
  description: The status and the reason stay as they are, also if the pool is empty or could not be reached.
  options:
    _input:
      description: The outcome.
      type: dict
      required: true
    result:
      description: The last result of M(gpu.runbooks.spare).
      type: dict
      required: true
EXAMPLES: |
  outcome: "{{ runbook_outcome | gpu.runbooks.with_spares(runbook_pool_result) }}"
RETURN:
  _value:
    description: The outcome, with more in its C(message), its C(account) and its C(run).
    type: dict
