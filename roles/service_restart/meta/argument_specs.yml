---
argument_specs:
  main:
    short_description: Start Fabric Manager or IMEX again
    description: Its settings are those of the role gpu.runbooks.runbook.
    options: {}
