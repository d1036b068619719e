---
DOCUMENTATION:
  name: next_rung
  short_description: Choose the repair that is next for a node
  description: By its diagnosis, and by what its ledger says has failed or is on probation.
  options:
    _input:
      description: The outcome of an inspection of the node.
      type: dict
      required: true
EXAMPLES: |
  choice: "{{ runbook_outcome | gpu.runbooks.next_rung }}"
RETURN:
  _value:
    description: The C(runbook), its C(role), whether it C(is_drastic), and the C(outcome) if there is no runbook.
    type: dict
