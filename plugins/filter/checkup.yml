---
DOCUMENTATION:
  name: checkup
  short_description: Check whether a repair could run on a node
  description: Turns the results of the doctor's four read-only tasks into a list of checks.
  options:
    _input:
      description: The result of M(ansible.builtin.ping).
      type: dict
      required: true
    inspected:
      description: The result of M(gpu.runbooks.snapshot).
      type: dict
      required: true
    scheduler:
      description: The result of M(gpu.runbooks.fence) with C(state=query).
      type: dict
      required: true
    bmc:
      description: The result of M(gpu.runbooks.bmc) with C(state=checked).
      type: dict
      required: true
EXAMPLES: |
  checks: "{{ pinged | gpu.runbooks.checkup(snapshot, scheduler, bmc) }}"
RETURN:
  _value:
    description: Each check's C(name), C(ok) and C(detail).
    type: list
    elements: dict
