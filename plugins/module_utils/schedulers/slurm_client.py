"""Runs Slurm's commands, and reads its configuration, nodes and reservations.

It reads text, because Slurm's JSON differs between releases.
"""

from __future__ import annotations

import re
import time
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from ..base import host
from ..model import job
from ..model.marker import Marker
from ..model.outcome import Reason, Stop
from .scheduler import NodeState, Tag

_PREFIX = "gpu-runbooks-"
_SETTING = re.compile(r"^(\w+) += (?!\(null\)$)(.*)$", re.MULTILINE)
_NODE_START = re.compile(r"^NodeName=(\S+)", re.MULTILINE)
_REASON = re.compile(r"^ +Reason=(.*?)(?: \[([^\s\[]+)@([^\]\n]+)\])?$", re.MULTILINE)
_COMMENT = re.compile(r"^ +Comment=(.*?)(?=\n {3}[A-Z]\w*=|\s*\Z)", re.MULTILINE | re.DOTALL)
_NAMES = re.compile(r"\bNode(?:Name|HostName|Addr)=(\S+)")
_GPU = re.compile(r"(?:^|,)gpu(?::([^,(]*))?:(\d+)(?=[,(]|$)")
_MIG_PROFILE = re.compile(r"\dg\.\d+gb")
# Slurm's reason, also as our marker quotes it.
_TOO_FEW_GPUS = re.compile(r"gres/gpu count reported lower than configured \(\d+[ <]+(\d+)\)")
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
GOING_OFF = {"POWERING_DOWN", "POWERED_DOWN"}
_POWER_FLAGS = {"POWER_DOWN", *GOING_OFF, "POWER_UP", "POWERING_UP"}


class Client:
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout

    def run(self, *argv: str) -> host.Command:
        return host.run(argv, self.timeout)

    def call(self, *argv: str, harmless: str = "") -> str:
        """A command's output. A failure raises Stop, unless it prints `harmless`; the output is then empty."""
        command = self.run(*argv)
        if command.ok:
            return command.output
        if harmless and harmless in f"{command.output}{command.errors}":
            return ""
        advice = "Check Slurm, runbook_scheduler_host and runbook_scheduler_node."
        raise Stop(Reason.SCHEDULER_UNAVAILABLE, f"{command.complaint}. {advice}")

    def records(self, kind: str) -> list[dict[str, str]]:
        """Every reservation or partition. A comment comes last, so the first value of a name is the true one."""
        lines = self.call("scontrol", "--all", "--oneliner", "show", kind).splitlines()
        starts = (line for line in lines if line.startswith(("ReservationName=", "PartitionName=")))
        return [dict(reversed(re.findall(r"(?:^| )(\w+)=(\S*)", line))) for line in starts]

    @cached_property
    def config(self) -> dict[str, str]:
        """Without the settings that are unset."""
        return dict(_SETTING.findall(self.call("scontrol", "show", "config")))

    def power_saving_risk(self, node: str) -> str:
        """Only slurm.conf can exempt a node: an exclusion that scontrol adds is lost when slurmctld restarts."""
        if not self._may_suspend(node):
            return ""
        is_old = self.config["SLURM_VERSION"] < "23"
        line = f"{node} to SuspendExcNodes" if is_old else "DRAIN to SuspendExcStates"
        return (
            f"Slurm's power saving would shut {node} down once it is drained, and can erase the drain. "
            f"Add {line} in slurm.conf, and run `scontrol reconfigure`."
        )

    def _may_suspend(self, node: str) -> bool:
        config = self.config
        if "SuspendProgram" not in config or "DRAIN" in config.get("SuspendExcStates", "").upper().split(","):
            return False
        # In "a,b:2,c" only c is always exempt; of a and b, any two that are not drained.
        always = re.sub(r".*:\d+,?", "", config.get("SuspendExcNodes", ""))
        if always == "ALL" or node in job.expand_hostlist(always):
            return False
        partitions = [it for it in self.records("partitions") if node in job.expand_hostlist(it["Nodes"])]
        if any(it["PartitionName"] in config.get("SuspendExcParts", "").split(",") for it in partitions):
            return False
        # The longest time that one of its partitions sets, or else the cluster's.
        times = {it.get("SuspendTime", "GLOBAL") for it in partitions} - {"GLOBAL"}
        return all(it[0].isdecimal() for it in times or {config["SuspendTime"]})


def count_gpus(gres: str, *, whole_only: bool = False) -> int:
    """In text such as gpu:h100:8(S:0-1),shard:64. A MIG slice counts as a GPU in Slurm."""
    return sum(int(count) for kind, count in _GPU.findall(gres) if not (whole_only and _MIG_PROFILE.search(kind)))


@dataclass
class Node:
    text: str

    def __post_init__(self) -> None:
        self.shown = self.field("State")
        if not self.shown:
            raise Stop(Reason.SCHEDULER_UNAVAILABLE, "scontrol showed no state for the node. Check it by hand.")
        base, *rest = self.shown.split("+")
        self.flags = {*rest, *(_SUFFIXES[mark] for mark in base if mark in _SUFFIXES)}
        self.base = base.rstrip("".join(_SUFFIXES))
        reason = _REASON.search(self.text)
        marker = Marker.parse(reason[1]) if reason else None
        self.is_being_replaced = marker is not None and marker.boards is not None
        # Slurm lifts the drain as it powers a node down, and keeps the reason.
        is_handed_back = self.is_being_replaced and not self.flags.isdisjoint(GOING_OFF)
        self.fenced = self.base == "DOWN" or not self.flags.isdisjoint({"DRAIN", "FAIL"}) or is_handed_back
        # Some releases go on showing the reason after a resume.
        shown = reason.groups(default="") if reason and self.fenced else ("", "", "")
        self.reason, self.reason_set_by, self.reason_set_at = shown

    @classmethod
    def each(cls, text: str) -> dict[str, Node]:
        _, *parts = _NODE_START.split(text)
        return {name: cls(f"NodeName={name}{rest}") for name, rest in zip(parts[::2], parts[1::2])}

    def field(self, name: str) -> str:
        """The reason and the comment come last, so their text cannot pass for a field."""
        found = re.search(rf" {name}=(\S*)", re.split(r"\n +(?:Reason|Comment)=", self.text)[0])
        return found[1] if found else ""

    @property
    def is_busy(self) -> bool:
        return self.base in _BUSY_STATES or "COMPLETING" in self.flags

    @property
    def comment(self) -> str:
        found = _COMMENT.search(self.text)
        return found[1] if found and found[1] != "(null)" else ""

    @property
    def gpus(self) -> int:
        gres = self.field("Gres")
        if _MIG_PROFILE.search(gres):
            return 0
        # Newer releases show what slurmd has found, in place of what is configured.
        if "INVALID_REG" in self.flags:
            too_few = _TOO_FEW_GPUS.search(self.reason)
            return int(too_few[1]) if too_few else 0
        return count_gpus(gres)

    @property
    def since(self) -> float:
        """When it was fenced, or else when it became idle. 0 if it is busy, or Slurm does not say."""
        stamp = self.reason_set_at if self.fenced else "" if self.is_busy else self.field("LastBusyTime")
        return datetime.fromisoformat(stamp).timestamp() if stamp[:1].isdecimal() else 0

    def state(self, maintenance: bool | None = None) -> NodeState:
        """`maintenance` overrules that flag, unless it is None."""
        flags = self.flags if maintenance is None else self.flags - {"MAINTENANCE"}
        # A node whose registration slurmctld has refused since it started has no base state.
        known = _BASE_STATES | {"UNKNOWN"} if "INVALID_REG" in flags else _BASE_STATES
        unexpected = {*({self.base} - known), *(flags - _HARMLESS_FLAGS), *["MAINTENANCE"] * bool(maintenance)}
        if self.fenced and self.is_being_replaced:
            unexpected -= _POWER_FLAGS
        return NodeState(
            state=self.shown,
            fenced=self.fenced,
            reason=self.reason,
            obstacle=", ".join(sorted(unexpected)) or None,
            responding=flags.isdisjoint({"NOT_RESPONDING", "INVALID_REG", "POWERING_UP"}),
            is_heard=flags.isdisjoint({"NOT_RESPONDING", "POWERED_DOWN", "POWERING_DOWN", "POWERING_UP"}),
            names=_NAMES.findall(self.text.partition(" State=")[0]),
            tag=Tag.find(self.comment),
            gpus=self.gpus,
        )


@dataclass
class Reservation:
    name: str
    nodes: set[str]
    flags: set[str]
    ends_at: float
    is_active: bool


class Reservations:
    """Slurm's reservations, read once."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._all = {it["ReservationName"]: _reservation(it) for it in client.records("reservations")}

    @staticmethod
    def for_act(node: str) -> str:
        return f"{_PREFIX}{node}"

    @staticmethod
    def for_release(node: str) -> str:
        """No node's name has a plus sign."""
        return f"{_PREFIX}{node}+release"

    def is_active(self, name: str) -> bool:
        return name in self._all and self._all[name].is_active

    def ends_at(self, name: str) -> float:
        return self._all[name].ends_at

    def maintenance(self, node: str) -> bool | None:
        """Whether someone else has it in maintenance; None if no reservation says.

        The node's own flag comes late, is cleared for a while when any of its reservations is deleted, and may be ours.
        """
        flagged = [it for it in self._all.values() if it.is_active and "MAINT" in it.flags and node in it.nodes]
        return any(not it.name.startswith(_PREFIX) for it in flagged) if flagged else None

    def ensure(self, name: str, node: str, seconds: float) -> None:
        """Create the reservation, or extend it, since deleting it first would leave a gap."""
        until = [f"EndTime=now+{seconds:.0f}seconds"]
        # The jobs of a reservation with OVERLAP give way only to one with MAINT.
        needs_maint = any(
            "OVERLAP" in it.flags
            and not it.name.startswith(_PREFIX)
            and (node in it.nodes or it.flags & {"FLEX", "ANY_NODES"})
            for it in self._all.values()
        )
        if self.is_active(name):
            ours = self._all[name]
            changes = until * (ours.ends_at < time.time() + seconds - 1)
            changes += ["Flags=MAINT"] * (needs_maint and "MAINT" not in ours.flags)
            if changes:
                self._change("update", name, *changes)
            return
        self.delete(name)
        flags = "Flags=OVERLAP,IGNORE_JOBS" + ",MAINT" * needs_maint
        self._change("create", name, f"Nodes={node}", "StartTime=now", "Users=root", flags, *until)
        self._all[name] = Reservation(name, {node}, set(), time.time() + seconds, is_active=True)

    def delete(self, name: str) -> bool:
        """Delete a reservation. True if it existed."""
        if not self._all.pop(name, None):
            return False
        self._change("delete", name)
        return True

    def _change(self, verb: str, name: str, *settings: str) -> None:
        command = self._client.run("scontrol", verb, f"ReservationName={name}", *settings)
        has_gone = verb == "delete" and "reservation is invalid" in f"{command.output}{command.errors}"
        if not (command.ok or has_gone):
            advice = "Check Slurm, or turn runbook_slurm_reservation off."
            raise Stop(Reason.SCHEDULER_UNAVAILABLE, f"{command.complaint}. {advice}")


def _reservation(record: dict[str, str]) -> Reservation:
    ends_at = datetime.fromisoformat(record["EndTime"]).timestamp()
    nodes, flags = set(job.expand_hostlist(record["Nodes"])), set(record["Flags"].split(","))
    return Reservation(
        record["ReservationName"], nodes, flags, ends_at, record["State"] == "ACTIVE" and time.time() < ends_at
    )
