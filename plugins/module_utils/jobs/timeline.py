"""What one node says about a job, and the events of all its nodes in one order."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Iterable, List, Mapping, Optional, Sequence

from ..base.records import Record
from ..model.job_report import JobRun, Pace, Phase
from ..model.job_verdict import Clue
from .gather import Files
from .ras import Ras

_MAX_EVENTS = 200


@dataclass
class Event(Record):
    message: str
    # Seconds before the node answered. None for a symptom with no known start.
    ago: Optional[float] = None
    # It can have stopped a job. Any other event is only shown.
    is_fault: bool = False
    # A GPU or the network cannot work with it, so a job that still runs is hung.
    hangs_jobs: bool = False


@dataclass
class NodeEvidence(Record):
    # The node's verdict now, "under repair" or "no answer".
    verdict: str
    needs_repair: bool = False
    events: List[Event] = field(default_factory=list)
    is_stalled: bool = False
    paces: List[Pace] = field(default_factory=list)
    addresses: List[str] = field(default_factory=list)
    files: Files = field(default_factory=Files)
    ras: List[Ras] = field(default_factory=list)
    # As the node answered: its local time read as UTC, and the controller's time.
    local_time: float = 0
    received_at: float = 0

    def time_of(self, event: Event) -> float | None:
        return None if event.ago is None else self.received_at - event.ago


def on_our_clock(clues: Iterable[Clue], nodes: Mapping[str, NodeEvidence]) -> list[Clue]:
    """Takes each node's time zone and clock error out of its lines' times. With no node, those of the first."""
    offsets = {name: it.received_at - it.local_time for name, it in nodes.items() if it.local_time}
    usual = next(iter(offsets.values()), 0)

    def offset(clue: Clue) -> float:
        whole = offsets.get(clue.node or "", usual)
        # Only the output is in local time. Time zones differ by quarters of an hour.
        return whole if clue.source == "output" else math.remainder(whole, 900)

    return [replace(it, at=it.at and it.at + offset(it)) for it in clues]


def build(job: JobRun, asked_at: float, nodes: Mapping[str, NodeEvidence], clues: Sequence[Clue]) -> list[Clue]:
    """The job's start and end, its deciding lines and its nodes' events. Those with no time come last."""
    started_at = asked_at - job.started_ago
    events = [Clue(None, f"The job started on {len(job.nodes)} nodes.", "scheduler", at=started_at)]
    if job.phase is not Phase.RUNNING and job.ended_ago is not None:
        events.append(Clue(None, f"The job ended as {job.state}.", "scheduler", at=asked_at - job.ended_ago))
    events += [it for it in clues if it.source != "node"]
    of_nodes = [(name, it, event) for name, it in nodes.items() for event in it.events]
    for name, node, event in sorted(of_nodes, key=lambda it: not it[2].is_fault)[:_MAX_EVENTS]:
        events.append(Clue(name, event.message, "node", at=node.time_of(event)))
    return sorted(events, key=lambda it: (it.at is None, it.at or 0))
