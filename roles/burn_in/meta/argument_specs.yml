---
argument_specs:
  main:
    short_description: Burn in new or repaired nodes, and release those that pass
    description: The settings of the role gpu.runbooks.runbook apply too.
    options:
      burn_in_seconds:
        type: float
        description: How long the load lasts.
      burn_in_peer_percent:
        type: float
        description: How far a speed or a clock may lie below the median of similar GPUs, or of similar nodes.
      burn_in_nccl_test:
        type: str
        description: The program all_reduce_perf, by its path or by its name on root's PATH.
      burn_in_nccl_required:
        type: bool
        description: Accept no node on which the NCCL test has not run.
      burn_in_nccl_timeout:
        type: float
        description: Seconds that the NCCL test may take.
      burn_in_max_nodes:
        type: int
        description: How many nodes the play may have. Of these, `runbook_max_nodes` need not have been handed over.
      burn_in_adopt_reasons:
        type: list
        elements: str
        description: Shell patterns, in any case, for the reasons of fences by which a person hands a node over.
      burn_in_report_dir:
        type: path
        description: The folder on the controller for the acceptance reports.
