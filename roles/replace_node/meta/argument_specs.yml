---
argument_specs:
  main:
    short_description: Replace a cloud guest
    description: Its settings are those of the role gpu.runbooks.runbook.
    options: {}
