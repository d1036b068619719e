---
DOCUMENTATION:
  name: checkup
  short_description: Check whether a repair could run on a node
  description: Turns the results of the doctor's read-only tasks into a list of checks.
  options:
    _input:
      description:
        - The tasks' results as C(ping), C(node), C(scheduler), C(bmc), C(provider) and C(exporter).
        - Also C(scheduler_name), the stoppable C(site_units), and the text of the C(alert_rules).
      type: dict
      required: true
EXAMPLES: |
  checks: "{{ answers | gpu.runbooks.checkup }}"
RETURN:
  _value:
    description: Each check's C(name), C(ok) and C(detail), the runbooks that it C(stops), and whether it is a C(warning).
    type: list
    elements: dict
