"""scontrol, squeue and scancel, as far as the life cycle uses them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path

from . import disk
from .machine import Machine
from .refusal import Refusal

# The last words of scontrol's commands that name no node.
FOR_EVERY_NODE = ("node", "reconfigure")


def outage_file(lab: Path) -> Path:
    """While this exists, slurmctld is down."""
    return lab / "slurmctld-is-down"


def require_controller(lab: Path) -> None:
    if outage_file(lab).exists():
        raise Refusal(1, "slurm_load_node error: Unable to contact slurm controller (connect failure)")


def every_node(lab: Path, arguments: Sequence[str]) -> str:
    folders = sorted((lab / "nodes").iterdir()) if "show" in arguments else []
    return "".join(_show(disk.load(folder)) for folder in folders)


def node_folder(lab: Path, arguments: Sequence[str]) -> Path:
    if arguments[-1].isdecimal():
        return _node_of_job(lab, int(arguments[-1]))
    named = _options(arguments)
    reserved = named.get("reservationname", "").removeprefix("gpu-runbooks-")
    name = named.get("nodename") or named.get("--nodelist") or reserved or arguments[-1]
    if not (lab / "nodes" / name / "state.json").is_file():
        raise Refusal(1, f"Node {name} not found")
    return lab / "nodes" / name


def _node_of_job(lab: Path, job: int) -> Path:
    for folder in sorted((lab / "nodes").iterdir()):
        if any(process.job == job for process in disk.load(folder).processes):
            return folder
    raise Refusal(1, "slurm_load_jobs error: Invalid job id specified")


def scancel(machine: Machine, arguments: list[str]) -> str:
    """A signal alone leaves the job running."""
    return "" if "--signal" in _options(arguments) else _end(machine, int(arguments[-1]), "job_kill")


def _end(machine: Machine, job: int, action: str) -> str:
    machine.processes = [process for process in machine.processes if process.job != job]
    machine.actions.append(action)
    for gpu in () if machine.processes else machine.gpus:
        gpu.utilisation = gpu.memory_in_use = 0
    return ""


def scontrol(machine: Machine, arguments: list[str]) -> str:
    if arguments[0] == "requeue":
        return _end(machine, int(arguments[-1]), "job_restart")
    if "reservationname" in _options(arguments):
        return _reservation(machine, arguments[0])
    if "job" in arguments:
        (job,) = (process for process in machine.processes if process.job == int(arguments[-1]))
        return (
            f"JobId={job.job} JobName=a\n   JobState=RUNNING\n   Requeue={job.can_requeue:d} Restarts=0 BatchFlag=1\n"
        )
    if "show" in arguments:
        return _show(machine)
    named = _options(arguments)
    state = named.get("state", "").upper()
    if "comment" in named:
        machine.slurm_comment = named["comment"]
    elif state == "DRAIN" and named.get("reason"):
        if machine.drain_reason is None:
            machine.drained_at = time.time()
        machine.drain_reason = named["reason"]
    elif state == "DRAIN":
        raise Refusal(1, "You must specify a reason when DOWNING or DRAINING a node. Request denied")
    elif state == "RESUME" and machine.drain_reason is not None:
        machine.drain_reason = None
    else:
        raise Refusal(1, "slurm_update error: Invalid node state specified")
    return ""


def _reservation(machine: Machine, verb: str) -> str:
    """Always for ten minutes."""
    creates = verb == "create"
    if creates == machine.is_reserved:
        raise Refusal(1, "Duplicate reservation name" if creates else "Requested reservation is invalid")
    machine.reserved_until = 0 if verb == "delete" else time.time() + 600
    return ""


def squeue(machine: Machine, arguments: list[str]) -> str:
    nodes = f"{machine.name},peer[1-3]"
    return "".join(
        f"RUNNING|{it.job}|trainer|4|{nodes}|gres/gpu:{len(it.minors)}|{it.job}\n" for it in machine.processes if it.job
    )


def _show(machine: Machine) -> str:
    state = ["ALLOCATED" if any(process.job for process in machine.processes) else "IDLE"]
    reason = ""
    if machine.drain_reason is not None:
        state.append("DRAIN")
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(machine.drained_at))
        reason = f"   Reason={machine.drain_reason} [root@{stamp}]\n"
    if not machine.reachable:
        state.append("NOT_RESPONDING")
    comment = f"   Comment={machine.slurm_comment}\n" if machine.slurm_comment else ""
    return f"NodeName={machine.name} Arch=x86_64\n   State={'+'.join(state)} ThreadsPerCore=1\n{reason}{comment}\n"


def _options(arguments: Sequence[str]) -> dict[str, str]:
    return {name.lower(): value for name, _, value in (argument.partition("=") for argument in arguments)}
