"""The options that the life cycle's modules share."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
author:
  - The gpu-runbooks maintainers
options:
  run:
    description:
      - The state of the run, as the previous step returned it.
      - Inside the life cycle and its hooks, give C(runbook_run).
    type: dict
  settings:
    description: The site's settings. Inside the life cycle and its hooks, give C(runbook_settings).
    type: dict
    suboptions:
      expected_gpus:
        description: How many GPUs the node should have. With 0, the most that its ledger, baseboard or scheduler gives.
        type: int
      expected_parts:
        description: The counts of C(ports), C(drives) and C(cores), and C(memory_gib). One that is left out is learned.
        type: dict
      partition_keys:
        description: The InfiniBand partition keys that each port must have, such as V(0x8001).
        type: list
        elements: str
      mounts:
        description: Mount points that the node must have, besides the shared ones in fstab.
        type: list
        elements: str
      checks:
        description: The site's own checks, each with a C(name), a C(command) or C(nhc), and a C(runbook).
        type: list
        elements: dict
      services:
        description: More systemd units that may be stopped for a repair.
        type: list
        elements: str
      stop:
        description: Refuse every disruptive step.
        type: bool
      probe_timeout:
        description: Seconds that one source of evidence may take, and that the load test may overrun.
        type: float
      command_timeout:
        description: Seconds that one changing command may take.
        type: float
      holder_grace:
        description: Seconds to wait for processes to close the GPUs.
        type: float
      settle_timeout:
        description: Seconds to wait for NVLinks and the fabric after a repair.
        type: float
      lease_time:
        description: Seconds for which the lease outlasts the latest step.
        type: float
      xid_stale_after:
        description: The age in seconds after which a passed load test clears an Xid that has no symptom left.
        type: float
      rules:
        description: Overrides by the name of a rule, such as C(xid_94) or C(cooling).
        type: dict
      thresholds:
        description: Overrides of the limits for heat, error rates and speed.
        type: dict
      dcgm:
        description: Use DCGM's health check and diagnostic on a node that runs DCGM.
        type: bool
      validation_level:
        description: How hard the GPUs are tested before a release.
        type: str
        choices: [quick, standard, deep]
      burn_in_level:
        type: str
        choices: [quick, standard, deep]
        description: How hard return_to_service tests the GPUs.
      probation:
        type: float
        description: Seconds after a repair in which a new fault of that GPU gets the next stronger repair.
      boot_timeout:
        type: float
        description: Seconds that a node has to come back from a restart.
      reboot_command:
        type: list
        elements: str
        description: The command that reboots a node.
      returned_boards:
        type: str
        description: Serials or UUIDs of faulty GPUs that were given back to the cloud provider, with spaces between.
      slow_parts:
        type: str
        description: GPUs and ports that are faulty below a speed, each as C(NAME<SPEED), with spaces between.
      driver_version:
        type: str
        description: For maintain, the driver that the node must run afterwards.
      supersedes:
        type: str
        description: An incident whose earlier run was abandoned. That run's lease is taken over at once.
attributes:
  check_mode:
    description: Reports what it would do, and writes nothing.
    support: full
  diff_mode:
    description: Shows no diff.
    support: none
notes:
  - On success the module returns the run as the fact C(gpu_runbook), with what it did added to its C(steps).
  - A refusal fails the task, with a stable code in C(stop_reason) and the next step in C(msg).
"""
