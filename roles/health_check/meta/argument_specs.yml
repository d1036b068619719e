---
argument_specs:
  main:
    short_description: Sweep the fleet, and test idle nodes within a budget
    description:
      - The settings of the role gpu.runbooks.runbook apply too.
      - The budget is the whole sweep's, and is read from the play's first node.
    options:
      health_check_deep:
        type: bool
        description: Fence the node and test it under load, if it is idle and its turn has come.
      health_check_level:
        type: str
        choices: [quick, standard, deep]
        description: How hard that test is.
      health_check_max_nodes:
        type: int
        description: How many nodes one sweep tests.
      health_check_at_once:
        type: int
        description: How many nodes are under test at a time.
      health_check_max_seconds:
        type: float
        description: Seconds after which no further test starts.
      health_check_max_failures:
        type: int
        description: No further test starts once so many nodes have not passed.
