---
argument_specs:
  main:
    short_description: Diagnose a node and run its next repair
    description: Its settings are those of the role gpu.runbooks.runbook.
    options: {}
