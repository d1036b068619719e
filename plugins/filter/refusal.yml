---
DOCUMENTATION:
  name: refusal
  short_description: Say why a runbook cannot help or is not safe
  description: Makes the action's own checks early, so that a node is not drained for nothing.
  options:
    _input:
      description: The run, after M(gpu.runbooks.begin).
      type: dict
      required: true
    snapshot:
      description: The snapshot that M(gpu.runbooks.begin) returned.
      type: dict
      required: true
    services:
      description: The site's stoppable units.
      type: list
      elements: str
      required: true
EXAMPLES: |
  refusal: "{{ runbook_run | gpu.runbooks.refusal(runbook_found.snapshot, runbook_services) }}"
RETURN:
  _value:
    description: The C(reason) and C(msg) for M(gpu.runbooks.stop), or nothing if the runbook can go ahead.
    type: dict
