"""Slurm, through scontrol and squeue. Their text is read, because their JSON differs between releases."""

from __future__ import annotations

import re

from ..base import host
from ..base.outcome import Reason, Stop
from .scheduler import Fate, Job, NodeState
from .tag import Tag

# One node: scontrol would expand a list, a range or ALL.
_NODE_NAME = re.compile(r"(?!all$)\w[\w.-]*", re.IGNORECASE | re.ASCII)
_STATE = re.compile(r"^ +State=(\S+)", re.MULTILINE)
_REASON = re.compile(r"^ +Reason=(.*?)(?: \[[^\s\[]+@[^\]\n]+\])?$", re.MULTILINE)
_COMMENT = re.compile(r"^ +Comment=(.*?)(?=\n +\w+=|\s*\Z)", re.MULTILINE | re.DOTALL)
_NODE_START = re.compile(r"^NodeName=(\S+)", re.MULTILINE)
_NAMES = re.compile(r"\bNode(?:Name|HostName|Addr)=(\S+)")
# State, id, owner, size, nodes, what it has on each (such as gres/gpu:h100:8), and its plain number.
_JOB_FORMAT = "%T|%i|%u|%D|%N|%b|%A"
_GPUS = re.compile(r"(?:^|[,:/])gpu(?::[^:=,]*[^\d:=,][^:=,]*)?(?:[:=](\d+))?(?=,|$)")
_RESERVATION = ("StartTime=now", "Users=root", "Flags=OVERLAP,IGNORE_JOBS")

_BUSY_STATES = {"ALLOCATED", "MIXED"}
_BASE_STATES = {"IDLE", "DOWN", *_BUSY_STATES}
# Before 21.08 some flags were a character after the state.
_SUFFIXES = {
    "*": "NOT_RESPONDING",
    "~": "POWERED_DOWN",
    "#": "POWERING_UP",
    "!": "POWER_DOWN",
    "%": "POWERING_DOWN",
    "$": "MAINTENANCE",
    "@": "REBOOT_REQUESTED",
    "^": "REBOOT_ISSUED",
    "-": "PLANNED",
}
# Any other flag is someone's plan for the node, or one that we do not know. RESUME would cancel a reboot.
_HARMLESS_FLAGS = {
    *("DRAIN", "COMPLETING", "NOT_RESPONDING", "INVALID_REG", "RESERVED", "PLANNED", "BLOCKED"),
    *("CLOUD", "DYNAMIC", "DYNAMIC_NORM", "DYNAMIC_FUTURE"),
}
_ABSENT_JOB_STATES = {
    *("PENDING", "COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL"),
    *("DEADLINE", "OUT_OF_MEMORY", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT", "REVOKED"),
    "RESV_DEL_HOLD",
}


def parse(node_text: str, jobs_text: str) -> NodeState:
    shown, reason = _STATE.search(node_text), _REASON.search(node_text)
    if not shown:
        raise Stop(Reason.SCHEDULER_UNAVAILABLE, "scontrol showed no state for the node. Check it by hand.")
    base, *rest = shown[1].split("+")
    flags = {*rest, *(_SUFFIXES[mark] for mark in base if mark in _SUFFIXES)}
    base = base.rstrip("".join(_SUFFIXES))
    fenced = base == "DOWN" or "DRAIN" in flags
    rows = (line.split("|") for line in jobs_text.splitlines() if line.count("|") == _JOB_FORMAT.count("|"))
    work = [_job(state, *row) for state, *row in rows if state not in _ABSENT_JOB_STATES]
    # PrivateData can hide jobs from squeue, but not from the node's state.
    if not work and (base in _BUSY_STATES or "COMPLETING" in flags):
        work = [Job(f"a job that squeue does not show (the node is {shown[1]})")]
    unexpected = sorted(({base} - _BASE_STATES) | (flags - _HARMLESS_FLAGS))
    return NodeState(
        state=shown[1],
        fenced=fenced,
        # Some releases go on showing the reason after a resume.
        reason=reason[1] if reason and fenced else "",
        work=work,
        obstacle=", ".join(unexpected) or None,
        responding=flags.isdisjoint({"NOT_RESPONDING", "INVALID_REG"}),
        names=_NAMES.findall(node_text[: shown.start()]),
        tag=Tag.find(_comment(node_text)),
    )


def _comment(node_text: str) -> str:
    found = _COMMENT.search(node_text)
    return found[1] if found and found[1] != "(null)" else ""


def _job(state: str, job: str, owner: str, size: str, node_list: str, per_node: str, number: str) -> Job:
    nodes, gpus = int(size) if size.isdecimal() else 1, sum(int(count or 1) for count in _GPUS.findall(per_node))
    where = f"{nodes} nodes: {node_list}" if nodes > 1 else "this node only"
    return Job(
        f"job {job} ({owner}, {where})",
        job,
        owner,
        nodes,
        gpus * nodes or None,
        node_list,
        number,
        state == "COMPLETING",
    )


def _reservation_failed(complaint: str) -> Stop:
    return Stop(Reason.SCHEDULER_UNAVAILABLE, f"{complaint}. Check Slurm, or turn runbook_slurm_reservation off.")


class Slurm:
    effect = "drained in Slurm"

    def __init__(self, node: str, timeout: float, *, reserves: bool = True) -> None:
        if not _NODE_NAME.fullmatch(node):
            raise Stop(Reason.BAD_SETTING, f"runbook_scheduler_node: {node!r} is not the name of one Slurm node.")
        self._node = node
        self._timeout = timeout
        self._reserves = reserves
        self._reservation = f"ReservationName=gpu-runbooks-{node}"

    def read(self) -> NodeState:
        """The fence last, so that it is fresh for whatever follows. A job that starts between shows in the state."""
        jobs = self._call(
            "squeue", "--all", "--noheader", "--states=all", f"--nodelist={self._node}", f"--format={_JOB_FORMAT}"
        )
        shown = {row.split("|")[-1]: self._show(row.split("|")[-1]) for row in jobs.splitlines()}
        state = parse(self._show_nodes(self._node), jobs)
        for job in state.work:
            its = shown.get(job.key, {})
            job.restarts = int(its.get("Restarts", 0))
            job.why_lost = "" if (its.get("Requeue"), its.get("BatchFlag")) == ("1", "1") else "Slurm cannot requeue it"
        return state

    def survey(self) -> dict[str, NodeState]:
        _, *parts = _NODE_START.split(self._show_nodes())
        return {name: parse(f"NodeName={name}{rest}", "") for name, rest in zip(parts[::2], parts[1::2])}

    def tag(self, tag: Tag) -> None:
        """In the node's comment, since a node in service has no reason."""
        comment = tag.put_in(_comment(self._show_nodes(self._node)))
        self._call("scontrol", "update", f"NodeName={self._node}", f"Comment={comment}")

    def fence(self, reason: str) -> None:
        self._call("scontrol", "update", f"NodeName={self._node}", "State=DRAIN", f"Reason={reason}")

    def release(self) -> None:
        self.unreserve()
        self._call("scontrol", "update", f"NodeName={self._node}", "State=RESUME")

    def reserve(self, seconds: float) -> bool:
        """One that is there is made to last, since deleting it would leave a gap."""
        if not self._reserves:
            return False
        until = f"EndTime=now+{seconds:.0f}seconds"
        create = ["scontrol", "create", self._reservation, f"Nodes={self._node}", *_RESERVATION, until]
        made = host.run(create, self._timeout)
        if not (made.ok or host.run(["scontrol", "update", self._reservation, until], self._timeout).ok):
            raise _reservation_failed(made.complaint)
        return True

    def unreserve(self) -> bool:
        """The node's state is slow to show a reservation, so it is not consulted."""
        if not self._reserves:
            return False
        command = host.run(["scontrol", "delete", self._reservation], self._timeout)
        if not command.ok and "reservation is invalid" not in f"{command.output}{command.errors}":
            raise _reservation_failed(command.complaint)
        return command.ok

    def checkpoint(self, job: Job, signal: str) -> bool:
        # Without --full the batch script itself is not told.
        return host.run(["scancel", "--full", f"--signal={signal}", job.id], self._timeout).ok

    def move(self, job: Job) -> str:
        if not self._is_same_try(job):
            return ""
        command = host.run(
            ["scancel", job.id] if job.fate is Fate.END else ["scontrol", "requeue", job.id], self._timeout
        )
        return "" if command.ok else command.complaint

    def _show_nodes(self, *names: str) -> str:
        return self._call("scontrol", "--all", "show", "node", *names)

    def _is_same_try(self, job: Job) -> bool:
        """On the signal a job may have requeued itself, and be running elsewhere; or its owner cancelled it."""
        now = self._show(job.key)
        return now.get("Restarts") == str(job.restarts) and now.get("JobState") not in ("PENDING", "CANCELLED")

    def _show(self, number: str) -> dict[str, str]:
        """Empty for a job that Slurm has forgotten. The first line has the job's name, which its owner chose."""
        shown = host.run(["scontrol", "show", "job", number], self._timeout)
        if not shown.ok and "Invalid job id" not in f"{shown.output}{shown.errors}":
            raise Stop(Reason.SCHEDULER_UNAVAILABLE, f"{shown.complaint}. Check Slurm.")
        own = next((it for it in shown.output.split("\n\n") if it.startswith(f"JobId={number} ")), "")
        return dict(reversed(re.findall(r"\b(\w+)=(\S+)", own.partition("\n")[2])))

    def _call(self, *argv: str) -> str:
        command = host.run(argv, self._timeout)
        if not command.ok:
            advice = "Check Slurm, runbook_scheduler_host and runbook_scheduler_node."
            raise Stop(Reason.SCHEDULER_UNAVAILABLE, f"{command.complaint}. {advice}")
        return command.output
