---
DOCUMENTATION:
  name: wired_alertmanager
  short_description: Add the service's routes and receiver to the text of an alertmanager.yml
  description: They go in marked blocks, which replace those of an earlier run. Every other line is kept.
  options:
    _input:
      description: The file's text.
      type: str
      required: true
    routing:
      description: What P(gpu.runbooks.routing#filter) gives.
      type: dict
      required: true
EXAMPLES: |
  wired: "{{ text | gpu.runbooks.wired_alertmanager(routing) }}"
RETURN:
  _value:
    description: The new C(text), and in C(ours) what was added to it; or a C(refusal), which quotes none of the file.
    type: dict
