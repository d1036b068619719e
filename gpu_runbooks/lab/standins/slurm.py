"""scontrol, squeue, scancel and sacctmgr, as far as the life cycle uses them. Written from Slurm 24.11's output."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from .machine import Machine, Process, Refusal

LOG = "slurmctld.log"
NO_CONTROLLER = "slurm_load_node error: Unable to contact slurm controller (connect failure)"
NO_SUCH_JOB = "slurm_load_jobs error: Invalid job id specified"
# The final arguments of scontrol commands that name no node.
FOR_EVERY_NODE = ("node", "reconfigure", "config", "reservations")
_CONFIG = """\
AccountingStorageType   = accounting_storage/slurmdbd
ClusterName             = lab
SlurmctldLogFile        = {log}
SlurmUser               = slurm({uid})
SLURM_VERSION           = 24.11.5
SuspendProgram          = (null)
SuspendTime             = INFINITE
"""
_PREFIX, _FOR_RELEASE = "gpu-runbooks-", "+release"


def outage_file(lab: Path) -> Path:
    """Return the file whose presence means that slurmctld is down."""
    return lab / "slurmctld-is-down"


def config(lab: Path) -> str:
    return _CONFIG.format(log=lab / LOG, uid=os.getuid())


def require_controller(lab: Path) -> None:
    if outage_file(lab).exists():
        raise Refusal(1, NO_CONTROLLER)


def log_change(lab: Path, machine: Machine) -> None:
    """What slurmctld logs when a node gets a new reason, or is put back in service."""
    said = "state set to IDLE" if machine.drain_reason is None else f"reason set to: {machine.drain_reason}"
    with (lab / LOG).open("a") as log:
        log.write(f"[{stamp(time.time())}] update_node: node {machine.name} {said}\n")


def every_node(lab: Path, machines: Iterable[Machine], arguments: Sequence[str]) -> str:
    if arguments[-1] == "config":
        return config(lab)
    show = reservations if arguments[-1] == "reservations" else _show
    return "".join(map(show, machines)) if "show" in arguments else ""


def node_named(machines: Iterable[Machine], arguments: Sequence[str]) -> str:
    """Return the node that a command concerns. `machines` is read only to find a job's node."""
    named = _options(arguments)
    job = named.get("--jobs", arguments[-1])
    if job.isdecimal():
        for machine in machines:
            if any(process.job == int(job) for process in machine.processes):
                return machine.name
        raise Refusal(1, NO_SUCH_JOB)
    reserved = named.get("reservationname", "").removeprefix(_PREFIX).removesuffix(_FOR_RELEASE)
    return named.get("nodename") or named.get("--nodelist") or named.get("nodes") or reserved or arguments[-1]


def scancel(machine: Machine, arguments: list[str]) -> str:
    """Cancel a job. Sending it a signal leaves it running."""
    return "" if "--signal" in _options(arguments) else _end(machine, int(arguments[-1]), "job_kill")


def _end(machine: Machine, job: int, action: str) -> str:
    machine.end_job(job)
    machine.actions.append(action)
    return ""


def scontrol(machine: Machine, arguments: list[str]) -> str:
    named = _options(arguments)
    if arguments[0] == "requeue":
        if not _job(machine, arguments[-1]).can_requeue:
            raise Refusal(1, f"Requested operation is presently disabled for job {arguments[-1]}")
        return _end(machine, int(arguments[-1]), "job_restart")
    if "reservationname" in named:
        _reserve(machine, arguments[0], named)
    elif "job" in arguments:
        return _show_job(machine, _job(machine, arguments[-1]))
    elif "show" in arguments:
        return _show(machine)
    else:
        _update(machine, named)
    return ""


def _update(machine: Machine, named: dict[str, str]) -> None:
    state, reason, is_drained = named.get("state", "").upper(), named.get("reason"), machine.drain_reason is not None
    if reason:
        machine.reason_set_at = time.time()
    if "comment" in named:
        machine.slurm_comment = named["comment"]
    elif state == "DRAIN" and reason:
        machine.drain_reason, machine.drained_at = reason, machine.drained_at if is_drained else time.time()
    elif state == "DRAIN":
        raise Refusal(1, "You must specify a reason when DOWNING or DRAINING a node. Request denied")
    elif reason and not state:
        # A reason alone drains nothing, and makes no event.
        machine.drain_reason = machine.accounted_reason = reason if is_drained else None
    elif state == "UNDRAIN" or (state == "RESUME" and is_drained):
        machine.drain_reason = None
    else:
        raise Refusal(1, "slurm_update error: Invalid node state specified")


def _reserve(machine: Machine, verb: str, named: dict[str, str]) -> None:
    """Manage a reservation. An expired one stays until it is deleted, whereas real Slurm soon purges it."""
    which = "releasing_until" if named["reservationname"].endswith(_FOR_RELEASE) else "reserved_until"
    creates = verb == "create"
    if creates == bool(getattr(machine, which)):
        raise Refusal(1, "Duplicate reservation name" if creates else "Requested reservation is invalid")
    seconds = int(named.get("endtime", "600").removeprefix("now+").removesuffix("seconds"))
    setattr(machine, which, 0 if verb == "delete" else time.time() + seconds)


def reservations(machine: Machine) -> str:
    return "".join(
        f"ReservationName={_PREFIX}{machine.name}{suffix} EndTime={stamp(until)} Nodes={machine.name} NodeCnt=1 "
        f"Flags=OVERLAP,IGNORE_JOBS,SPEC_NODES Users=root State={'ACTIVE' if time.time() < until else 'INACTIVE'}\n"
        for suffix, until in {"": machine.reserved_until, _FOR_RELEASE: machine.releasing_until}.items()
        if until
    )


def sacctmgr(machine: Machine, arguments: list[str]) -> str:
    return "".join(
        f"{stamp(start)}|{stamp(end) if end else 'Unknown'}|{reason}\n" for start, end, reason in machine.events
    )


def squeue(machine: Machine, arguments: list[str]) -> str:
    wanted = _options(arguments).get("--jobs")
    return "".join(
        f"RUNNING|{it.job}|{it.job}|trainer|{_nodes(machine)}|{it.can_requeue:d}|1|0||OK||node=4|"
        f"gres/gpu:{len(it.minors)}|N/A|N/A|N/A|\n"
        for it in machine.processes
        if it.job and wanted in (None, str(it.job))
    )


def _job(machine: Machine, number: str) -> Process:
    for process in machine.processes:
        if process.job == int(number):
            return process
    raise Refusal(1, NO_SUCH_JOB)


def _nodes(machine: Machine) -> str:
    return f"{machine.name},peer[1-3]"


def _show_job(machine: Machine, job: Process) -> str:
    count, indexes = len(job.minors), ",".join(map(str, job.minors))
    return (
        f"JobId={job.job} JobName=train\n   JobState=RUNNING\n   Requeue={job.can_requeue:d} Restarts=0 BatchFlag=1\n"
        f"   JOB_GRES=gpu:{4 * count}\n     Nodes={_nodes(machine)} CPU_IDs=0 Mem=0 GRES=gpu:{count}(IDX:{indexes})\n"
        "   MinCPUsNode=1\n\n"
    )


def _show(machine: Machine) -> str:
    state = ["ALLOCATED" if machine.has_jobs else "IDLE"]
    reason = ""
    if machine.drain_reason is not None:
        state.append("DRAIN")
        reason = f"   Reason={machine.drain_reason} [root@{stamp(max(machine.drained_at, machine.reason_set_at))}]\n"
    if not machine.reachable:
        state.append("NOT_RESPONDING")
    comment = f"   Comment={machine.slurm_comment}\n" if machine.slurm_comment else ""
    return (
        f"NodeName={machine.name} Arch=x86_64\n   Gres=gpu:{len(machine.gpus) + len(machine.absent)}\n"
        f"   State={'+'.join(state)} ThreadsPerCore=1\n"
        f"   LastBusyTime={stamp(machine.idle_since)} ResumeAfterTime=None\n{reason}{comment}\n"
    )


def stamp(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(moment))


def _options(arguments: Sequence[str]) -> dict[str, str]:
    return {name.lower(): value for name, _, value in (argument.partition("=") for argument in arguments)}
