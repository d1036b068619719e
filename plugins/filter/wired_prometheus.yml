---
DOCUMENTATION:
  name: wired_prometheus
  short_description: Add scrape jobs and a rule file to the text of a prometheus.yml
  description: They go in marked blocks, which replace those of an earlier run. Every other line is kept.
  options:
    _input:
      description: The file's text.
      type: str
      required: true
    jobs:
      description: Items for C(scrape_configs).
      type: list
      elements: dict
      required: true
    rule_file:
      description: An item for C(rule_files).
      type: str
      required: true
    alertmanagers:
      description: Hosts with their ports, used only if the file names no Alertmanager.
      type: list
      elements: str
      required: true
EXAMPLES: |
  wired: "{{ text | gpu.runbooks.wired_prometheus(jobs, 'gpu-runbooks/rules.yml', ['localhost:9093']) }}"
RETURN:
  _value:
    description: The new C(text), and in C(ours) what was added to it; or a C(refusal), which quotes none of the file.
    type: dict
