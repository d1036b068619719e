"""A node as `scontrol show node` gives it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..base.outcome import Reason, Stop
from .scheduler import NodeState
from .tag import Tag

_NODE_START = re.compile(r"^NodeName=(\S+)", re.MULTILINE)
_REASON = re.compile(r"^ +Reason=(.*?)(?: \[[^\s\[]+@[^\]\n]+\])?$", re.MULTILINE)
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
        self.fenced = self.base == "DOWN" or not self.flags.isdisjoint({"DRAIN", "FAIL"})
        # Some releases go on showing the reason after a resume.
        reason = _REASON.search(self.text) if self.fenced else None
        self.reason = reason[1] if reason else ""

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

    def state(self, maintenance: bool | None = None) -> NodeState:
        """`maintenance` overrules that flag, unless it is None."""
        flags = self.flags if maintenance is None else self.flags - {"MAINTENANCE"}
        # A node whose registration slurmctld has refused since it started has no base state.
        known = _BASE_STATES | {"UNKNOWN"} if "INVALID_REG" in flags else _BASE_STATES
        unexpected = {*({self.base} - known), *(flags - _HARMLESS_FLAGS), *["MAINTENANCE"] * bool(maintenance)}
        return NodeState(
            state=self.shown,
            fenced=self.fenced,
            reason=self.reason,
            obstacle=", ".join(sorted(unexpected)) or None,
            responding=flags.isdisjoint({"NOT_RESPONDING", "INVALID_REG"}),
            names=_NAMES.findall(self.text.partition(" State=")[0]),
            tag=Tag.find(self.comment),
            gpus=self.gpus,
        )
