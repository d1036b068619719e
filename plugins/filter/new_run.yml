---
DOCUMENTATION:
  name: new_run
  short_description: Start the record of a run
  description: Gives the record that the life cycle's modules hand from step to step, with a new random id.
  options:
    _input:
      description: The runbook's name.
      type: str
      required: true
    incident:
      description: The incident that the run belongs to. Without it the run is an incident of its own.
      type: str
    force:
      description: Act even without a fault.
      type: bool
      default: false
    change:
      description: For maintain, the name of the change.
      type: str
    provider:
      description: The node's C(runbook_provider). A node that has one is a cloud guest.
      type: dict
EXAMPLES: |
  run: "{{ 'gpu_reset' | gpu.runbooks.new_run(incident='INC-204') }}"
RETURN:
  _value:
    description: The run.
    type: dict
