---
argument_specs:
  main:
    short_description: Return a repaired node to service
    description: Its settings are those of the role gpu.runbooks.runbook.
    options: {}
