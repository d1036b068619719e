---
argument_specs:
  main:
    short_description: The life cycle of every repair
    description:
      - Pre-check, fence, drain, act, validate, and release or hold, with every node guard.
      - A runbook supplies only its own pre-check, act and validation, as task files of a role.
    options: &settings
      runbook_name:
        type: str
        description: The runbook's name, for the ledger and the outcome.
      runbook_steps:
        type: str
        description: The role with the runbook's `act` task file.
      runbook_steps_also:
        type: list
        elements: str
        choices: [precheck, validate, released]
        description: The other task files that this role has.
      runbook_always_acts:
        type: bool
        description: The runbook needs no fault.
      runbook_gpu:
        type: raw
        description: One GPU, by UUID, PCI address or index. Without it, the faulty ones.
      runbook_force:
        type: bool
        description: Act although no fault is found. Every other guard still applies.
      runbook_take_over:
        type: bool
        description: Take over a fence that someone else set, or a quarantine.
      runbook_incident:
        type: raw
        description: The incident's name, for the fence's reason. Runs with one name share a drain deadline.
      runbook_already_fenced:
        type: bool
        description: The incident has fenced the node before, so a missing fence cancels it.
      runbook_may_be_fenced:
        type: bool
        description: An earlier run has not reported, or is unfinished, so ask the scheduler whether it had fenced the node. The runner sets it.
      runbook_only_if_out:
        type: bool
        description: Stop if the node is in service, since the repair was admitted for a node that was out already. The runner sets it.
      runbook_supersedes:
        type: str
        description: An incident whose earlier run was abandoned. That run's lease is taken over at once. The runner sets it.
      runbook_approved:
        type: bool
        description: When false, fence the node and then wait.
      runbook_approved_jobs:
        type: raw
        description: Which jobs an approval has allowed to be requeued or ended. Any other needs a new one. The runner sets it.
      runbook_reported_gpus:
        type: str
        description: For an inspection, the GPUs that alerts have named, with spaces between, and C(lost) if one reports a lost GPU. The runner sets it.
      runbook_stop:
        type: bool
        description: The inventory's stop switch. Refuses every disruptive step.
      runbook_max_nodes:
        type: int
        description: The most nodes that one play may repair.
      runbook_allow_controller:
        type: bool
        description: Allow repairs on the machine that runs Ansible.
      runbook_scheduler:
        type: str
        choices: [slurm, kubernetes, none, unset]
        description: What places work on the node. Repairs refuse to guess.
      runbook_scheduler_host:
        type: str
        description: The inventory host that runs kubectl, or Slurm's commands. For Slurm, the controller is best.
      runbook_scheduler_become:
        type: bool
        description: Use sudo on that host.
      runbook_scheduler_environment:
        type: dict
        description: Environment variables for those commands, such as SLURM_CONF or KUBECONFIG.
      runbook_scheduler_node:
        type: str
        description: The scheduler's name for the node.
      runbook_scheduler_node_trusted:
        type: bool
        description: Do not require the scheduler to know that node by the machine's own host name.
      runbook_scheduler_timeout:
        type: float
        description: Seconds that the scheduler has to answer, and to see a released node again.
      runbook_adopt_reasons:
        type: list
        elements: str
        description: "Shell patterns for drain reasons that a repair may take over, such as `NHC: *`."
      runbook_drain_wait:
        type: float
        description: Seconds that one run waits for work to end before it reports `draining`.
      runbook_drain_deadline:
        type: float
        description: Seconds that an incident waits in all before the node is held.
      runbook_spare_pool:
        type: str
        description: The pool from which a spare is released when this node is held, and in which it can be parked.
      runbook_spare:
        type: str
        choices: [listed, parked, removed]
        description: For spares, whether to list and refill the pools, park the node, or take it out of its pool.
      runbook_expected_gpus:
        type: int
        description: How many GPUs the node should have. With 0, the most that its ledger, baseboard or scheduler gives.
      runbook_expected_parts:
        type: dict
        description: The counts of ports, drives and cores, and memory_gib. One that is left out is learned.
      runbook_partition_keys:
        type: list
        elements: str
        description: The InfiniBand partition keys that each port must have, such as 0x8001.
      runbook_mounts:
        type: list
        elements: str
        description: Mount points that the node must have, besides the shared ones in fstab.
      runbook_checks:
        type: list
        elements: dict
        description: The site's own checks, each with a name, a command or nhc, and a runbook.
      runbook_exporter_url:
        type: str
        description: Where doctor, on the node, reads dcgm-exporter's metrics. Empty to leave that out.
      runbook_services:
        type: list
        elements: str
        description: More systemd units that hold GPUs and may be stopped for a repair.
      runbook_probe_timeout:
        type: float
        description: Seconds that one source of evidence may take, and that the load test may overrun.
      runbook_command_timeout:
        type: float
        description: Seconds that a reset, or stopping a service, may take.
      runbook_holder_grace:
        type: float
        description: Seconds to wait for processes to close the GPUs after the drain.
      runbook_settle_timeout:
        type: float
        description: Seconds to wait for NVLinks and the fabric after a repair.
      runbook_lease_time:
        type: float
        description: Seconds for which a run's lease outlasts its latest step on the node.
      runbook_xid_stale_after:
        type: float
        description: The age in seconds after which a passed load test clears an Xid that has no symptom left.
      runbook_rules:
        type: dict
        description: Overrides by the name of a rule, such as `xid_94` or `cooling`.
      runbook_thresholds:
        type: dict
        description: Overrides of the limits for heat, error rates and speed.
      runbook_dcgm:
        type: bool
        description: Use DCGM's health check and diagnostic on a node that runs DCGM.
      runbook_validation_level:
        type: str
        choices: [quick, standard, deep]
        description: How hard the GPUs are tested before a release.
      runbook_approved_when_down:
        type: bool
        description: When false, a node that does not answer is fenced, and then waits.
      runbook_job:
        type: raw
        description: A Slurm job, or namespace/name. For restart_job it names a pod, and without it, the stalled one.
      runbook_lift:
        type: bool
        description: For power_cap, restore the earlier limit.
      runbook_power_cap_percent:
        type: float
        description: The cap, as a share of the default power limit.
      runbook_allow_reboot:
        type: bool
        description: For remediate, allow a reboot, a power cycle and the filing of an RMA case.
      runbook_allow_replace:
        type: bool
        description: For remediate, allow the replacement of a cloud guest, which loses its local disks.
      runbook_tasks:
        type: list
        elements: str
        description: For maintain, the task files to run on each drained node.
      runbook_then:
        type: str
        choices: [nothing, driver_reload, drain_and_reboot]
        description: For maintain, what follows those tasks.
      runbook_change:
        type: raw
        description: For maintain, a name for the change. A node that has had it is passed over.
      runbook_driver_version:
        type: str
        description: For maintain, the driver that a node must run before it counts as changed.
      runbook_reason:
        type: str
        description: Your own words for the fence's reason, in place of the diagnosis.
      runbook_drops_change:
        type: bool
        description: A repair may take over this incident's fence for a change that was never made. The runner sets it.
      runbook_by_runner:
        type: bool
        description: The runner has started this run, so it records it, and it runs runbook_on_hold. The runner sets it.
      runbook_state_dir:
        type: str
        description: The runner's state_dir. If it is on this controller, a run by hand is reported there.
      runbook_service_url:
        type: str
        description: The service's address. With it, a run by hand is reported there.
      runbook_drain_policy:
        type: str
        choices: [wait, restart]
        description: Whether running work is waited for, or requeued or evicted.
      runbook_drain_patience:
        type: float
        description: Seconds of a drain after which that policy restarts work.
      runbook_restart_hung_jobs:
        type: bool
        description: Restart a job that hangs on a lost GPU, whatever the policy.
      runbook_checkpoint_signal:
        type: str
        description: The signal that a Slurm job gets before it is requeued, or empty for none.
      runbook_checkpoint_grace:
        type: float
        description: Seconds that the job then has to checkpoint and exit.
      runbook_cancel_jobs:
        type: bool
        description: Where jobs are restarted, cancel those that cannot be requeued.
      runbook_slurm_reservation:
        type: bool
        description: Reserve the node in Slurm during the action, so that no job starts if someone undrains it just then.
      runbook_probation:
        type: float
        description: Seconds after a repair in which a new fault of that GPU gets the next stronger repair.
      runbook_boot_timeout:
        type: float
        description: Seconds that a node has to come back from a restart.
      runbook_down_after:
        type: float
        description: Seconds without SSH after which a node counts as down.
      runbook_has_acted:
        type: bool
        description: The incident has made this runbook's repair. It is not repeated, even if the ledger was lost. The runner sets it.
      runbook_rebooted_from:
        type: str
        description: The boot id in which an interrupted run of the incident was to reboot the node. A later boot counts as that reboot. The runner sets it.
      runbook_was_silent:
        type: bool
        description: >-
          power_cycle or replace_node was chosen for a node that did not answer.
          If it does now, the runbook acts only if its fault needs that.
      runbook_reboot_command:
        type: list
        elements: str
        description: The command that reboots a node.
      runbook_burn_in_level:
        type: str
        choices: [quick, standard, deep]
        description: How hard return_to_service tests the GPUs.
      runbook_bmc:
        type: dict
        description: How to reach the node's BMC.
      runbook_bmc_host:
        type: str
        description: The inventory host that talks to BMCs.
      runbook_bmc_environment:
        type: dict
        description: Environment variables for that, such as PATH.
      runbook_system_uuid:
        type: raw
        description: The server's UUID, against which a dead node's BMC is checked. The runner gives the one that it last saw.
      runbook_system_serial:
        type: raw
        description: The server's serial, against which a dead node's BMC is checked.
      runbook_provider:
        type: dict
        description: How a cloud guest is replaced. Its type is ec2, scheduler or role.
      runbook_returned_boards:
        type: str
        description: Serials or UUIDs of faulty GPUs that were given back to the provider, with spaces between. The runner sets it.
      runbook_slow_parts:
        type: str
        description: GPUs and ports that are faulty below a speed, as in `0000:3b:00<1560 mlx5_1/1<320`. The runner sets it.
      runbook_job_logs:
        type: list
        elements: str
        description: Patterns for a Slurm job's other output files, with %j, %u, %h and %w for its id, owner, home and folder.
      runbook_job_traces:
        type: list
        elements: str
        description: Such patterns for its flight recorder dumps.
      runbook_job_read_timeout:
        type: float
        description: Seconds that a node may take to read those files.
      runbook_job_ranks_per_node:
        type: int
        description: The job's ranks on each node, if its output does not show that.
      runbook_job_restarts:
        type: int
        description: For requeue_job, the `restarts` of the run that investigate_job has reported. No later run is requeued.
      runbook_job_node_is_repaired:
        type: bool
        description: For requeue_job, the node has been repaired, and need not be fenced.
      runbook_rma_dir:
        type: str
        description: Where cases are kept on the controller. The runner gives its own.
      runbook_rma_filing:
        type: dict
        description: Where cases are filed. Without it, they stay in that folder.
      runbook_rma_template:
        type: path
        description: The site's own Jinja2 template for the report.
      runbook_rma_field_diagnostic:
        type: path
        description: A log of NVIDIA's field diagnostic on the controller, to add to the case.
      runbook_before_drain:
        type: list
        elements: str
        description: Task files to run once the node is fenced, while jobs may still run.
      runbook_before_act:
        type: list
        elements: str
        description: Task files to run on the drained node before the repair.
      runbook_after_act:
        type: list
        elements: str
        description: Task files to run after the repair.
      runbook_validation:
        type: list
        elements: str
        description: Task files that must pass before the node is released.
      runbook_on_hold:
        type: list
        elements: str
        description: Task files to run when the node stays out for a person. They can read `runbook_outcome`.
  investigate:
    short_description: Diagnose a node and ask the scheduler about it
    options: *settings
  quarantine:
    short_description: Fence a faulty node and leave it for a person
    options: *settings
  mitigate:
    short_description: Act on a node that stays in service
    options: *settings
  look:
    short_description: Diagnose a node, and leave the outcome in `runbook_outcome`
    options: *settings
  spares:
    short_description: List and refill the spare pools, or change their members
    options: *settings
  find_job:
    short_description: Ask the scheduler for a job's nodes
    options: *settings
  requeue_job:
    short_description: Requeue a job that this node's fault has stopped
    options: *settings
  doctor:
    short_description: Check, without changing anything, that a repair could run
    options: *settings
