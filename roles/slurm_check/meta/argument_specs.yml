---
argument_specs:
  main:
    short_description: Have Slurm run the quick check, and drain a faulty node for the runbooks
    description:
      - The check uses the node's `runbook_rules`, `runbook_thresholds`, `runbook_expected_gpus`, `runbook_services`,
        `runbook_expected_parts`, `runbook_partition_keys`, `runbook_mounts`, `runbook_checks` and
        `runbook_probe_timeout`, as they are when this role runs.
    options:
      slurm_check_state:
        type: str
        choices: [present, absent]
        description: Install the check, or remove it.
      slurm_check_hooks:
        type: list
        elements: str
        choices: [prolog, epilog, health_check]
        description: Run it before each job, after each job, or as HealthCheckProgram.
      slurm_check_conf:
        type: str
        description: The slurm.conf that slurmd reads.
      slurm_check_edit_conf:
        type: bool
        description: Change slurm.conf where that is needed, and reconfigure Slurm. Otherwise the changes are only shown.
      slurm_check_interval:
        type: int
        description: The HealthCheckInterval in seconds, if slurm.conf has none.
      slurm_check_dir:
        type: str
        description: Where the check's files go. It must be the same on every node.
      slurm_check_environment:
        type: dict
        description: Environment variables for the check, such as a PATH that has scontrol.
      slurm_check_wait:
        type: float
        description: Seconds that Slurm waits for a verdict. After that the check goes on alone.
      slurm_check_boot_grace:
        type: float
        description: Seconds after a boot with no periodic check, and no drain for a fabric that is starting.
      slurm_check_drain_unchecked:
        type: bool
        description: Also drain a node whose health could not be checked.
  controller:
    short_description: Have Slurm's controller report each failed job of several nodes to the service
    description:
      - It also heeds `slurm_check_state`, `slurm_check_conf`, `slurm_check_edit_conf`, `slurm_check_dir` and
        `slurm_check_environment`.
    options:
      slurm_check_service_url:
        type: raw
        description: The service's address, such as https://runbooks.example.com. An empty one removes the hook.
      slurm_check_token_file:
        type: str
        description: A file of Slurm's user on the controller, with the service's sender token.
