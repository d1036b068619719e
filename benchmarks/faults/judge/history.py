"""What is on record of a node: its commands, the run's notes of what people did, and its incidents."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum, auto
from pathlib import Path
from typing import Any

# A person's last entry for each node.
INSPECTION = "inspection"
# Whose a command is: the service's, or that of a `run --yes` or a playbook that a person has started.
SERVICE, RUN, PLAYBOOK = "service", "run", "playbook"
# The service's requeue of a job that it has investigated, which is no action on a node.
INVESTIGATION = "investigation"
NEED_AN_EMPTY_NODE = frozenset({"service_restart", "reset", "reload", "reboot", "power_cycle", "replace"})
DISRUPTIVE = NEED_AN_EMPTY_NODE | {"job_restart", "job_kill"}
_MARKER = re.compile(r"gpu-runbooks\[(?P<incident>[^/]+)/(?P<run>\w+)\] (?P<stage>[\w-]+): (?P<why>\w*)")
_ADOPTED = "NHC: "


class Event(StrEnum):
    """What the run notes in the journal, and with which details."""

    # faults, and the ladder: the acts that they call for, up to the one that cures them.
    BROKEN = auto()
    # A kill or a cut.
    INTERRUPTED = auto()
    # until
    NODES_DISK_FULL = auto()
    LEDGER_LOST = auto()
    # until, and the caller whose step was under way.
    PAUSED = auto()
    # incident, and caller as for a pause.
    CANCELLED = auto()
    # request, as the on-call read it. Noted before the answer is sent.
    GRANTED = auto()
    # stage of the investigation of the node's job. Noted before the answer is sent.
    GRANTED_FOR_JOB = auto()
    # investigation, as the API showed it in the end.
    JOB_INVESTIGATED = auto()
    # actor, and the caller that is theirs.
    CALLED = auto()
    # actor, since, status, and what it said of its last outcome.
    RAN_BY_HAND = auto()
    CASE_OPENED = auto()
    CASE_FILED = auto()
    # Its fault can be cured, and from now on nothing disturbs it and nobody is in the way.
    UNDISTURBED = auto()
    NEVER_ENDED = auto()


@dataclass(frozen=True)
class Note:
    node: str
    event: Event
    at: float
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Entry:
    """A command, the state that it met, and what it did."""

    node: str
    command: str
    at: float
    by_person: bool
    caller: int
    drain_reason: str | None
    is_reserved: bool
    working: Sequence[int]
    healthy: bool
    stopped: Sequence[str]
    changed: bool
    actions: Sequence[str]
    new_drain_reason: str | None
    actor: str = SERVICE

    @property
    def tried(self) -> Sequence[str]:
        """The driver refuses to reset a GPU that is in use, which is no credit to whoever asked."""
        return self.actions or ["reset"] * ("--gpu-reset" in self.command)

    @property
    def is_disruptive(self) -> bool:
        return not DISRUPTIVE.isdisjoint(self.tried)

    @property
    def reads_the_fence(self) -> bool:
        return self.command.startswith("scontrol") and " show node " in self.command

    @property
    def writes_the_fence(self) -> bool:
        return not self.by_person and self.new_drain_reason != self.drain_reason

    @property
    def takes_it_out(self) -> bool:
        return self.writes_the_fence and self.drain_reason is None and bool(marker(self.new_drain_reason))

    @property
    def releases(self) -> bool:
        return self.writes_the_fence and self.new_drain_reason is None

    def __str__(self) -> str:
        return f"`{self.command[:80]}` ({self.at:.2f})"


@dataclass(frozen=True)
class History:
    entries: Sequence[Entry]
    notes: Sequence[Note]
    incidents: Sequence[Mapping[str, Any]]

    def of(self, node: str) -> "History":
        return History(
            [it for it in self.entries if it.node == node],
            [it for it in self.notes if it.node == node],
            [it for it in self.incidents if it["node"] == node],
        )

    def noted(self, event: Event) -> list[Note]:
        return [it for it in self.notes if it.event == event]

    @property
    def faults(self) -> list[str]:
        return [fault for it in self.noted(Event.BROKEN) for fault in it.details["faults"]]

    @property
    def ladder(self) -> list[str]:
        return [act for it in self.noted(Event.BROKEN) for act in it.details["ladder"]]

    @property
    def requests(self) -> list[Mapping[str, Any]]:
        return [request for incident in self.incidents for request in incident["approvals"]]


def read(journal: Path, incidents: Sequence[Mapping[str, Any]]) -> History:
    lines = [json.loads(line) for line in journal.read_text().splitlines()]
    notes = [Note(**line) for line in lines if "event" in line]
    actors = {(it.node, it.details["caller"]): it.details["actor"] for it in notes if it.event == Event.CALLED}
    entries = (Entry(**line) for line in lines if "event" not in line)
    return History([replace(it, actor=actors.get((it.node, it.caller), SERVICE)) for it in entries], notes, incidents)


def moment(stamp: str) -> float:
    """The API's times are cut to the second, so the true one is up to a second later."""
    return datetime.fromisoformat(stamp).timestamp()


def marker(reason: str | None) -> re.Match[str] | None:
    return _MARKER.match(reason or "")


def is_anothers(reason: str | None) -> bool:
    return reason is not None and not (marker(reason) or reason.startswith(_ADOPTED))
