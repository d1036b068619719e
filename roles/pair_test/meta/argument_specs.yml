---
argument_specs:
  main:
    short_description: Test idle nodes alone, and then their network in pairs
    options:
      pair_test_level:
        type: str
        choices: [quick, standard, deep]
        description: The validation level of each node's own test.
      pair_test_max_nodes:
        type: int
        description: The play refuses more nodes than this.
      pair_test_options:
        type: list
        elements: str
        description: More options for ib_write_bw, such as --gid-index=3 for RoCE.
      pair_test_address:
        type: str
        description: The address at which other nodes reach this one over TCP.
