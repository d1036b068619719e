"""What a replay keeps for the fleet and for each rack. Times are Unix seconds."""

from __future__ import annotations

import re
from collections import OrderedDict
from dataclasses import dataclass, field

from ..engine.admission import Gate, Load, Scope, refusal
from ..engine.spread import Failures
from ..intake import hints
from .records import Record

_LONGEST_FAULT = 300
# A GPU's UUID, PCI address or index.
_PLACES = re.compile(r"\bGPU-[\w-]+|\b[\da-f]{4,8}:[\da-f]{2}:[\da-f]{2}(\.\d)?|(?<=\bGPU) ?#?\d+\b", re.IGNORECASE)


@dataclass(eq=False, slots=True)
class Incident:
    """A node's faults, from the first report until the node is back."""

    records: list[Record]
    scopes: tuple[ScopeState, ...]
    reported_at: float
    admitted_at: float | None = None
    back_at: float = 0
    # Seconds in all, and by scope and gate. Where the fleet and the rack both refuse, the time is under both.
    waited: float = 0
    waits: dict[tuple[str, Gate], float] = field(default_factory=dict)

    @property
    def node(self) -> str:
        return self.records[0].node


@dataclass
class Trip:
    scope: Scope
    at: float
    # By node: those that tripped it, and those found faulty until it was reset.
    incidents: dict[str, Incident]
    # How many of them were admitted before it tripped.
    went_ahead: int
    cause: str


class ScopeState:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.in_repair = self.out_of_service = self.peak_in_repair = self.peak_out_of_service = 0
        self.trip: Trip | None = None
        # By node, oldest first.
        self._confirmed: OrderedDict[str, tuple[float, Incident]] = OrderedDict()
        self._unexamined: OrderedDict[str, tuple[float, Incident]] = OrderedDict()
        # Since the last reset.
        self._failures = Failures(scope)
        self._latest: dict[str, Incident] = {}
        # A scope gives all who wait the same answer, so one clock a gate serves them all, however many they are.
        self.gate: Gate | None = None
        self._gate_since = 0.0
        self._closed_for: dict[Gate, float] = {}
        self._waiting: dict[Incident, dict[Gate, float]] = {}

    def report(self, incident: Incident, now: float) -> None:
        self._forget(now)
        if incident.node not in self._confirmed:
            self._unexamined[incident.node] = now, incident

    def confirm(self, incident: Incident, now: float) -> Trip | None:
        """The incident waits from now on. Returns the trip, if this node causes one."""
        self._run_clock(now)
        self._waiting[incident] = dict(self._closed_for)
        self._unexamined.pop(incident.node, None)
        self._confirmed[incident.node] = now, incident
        self._confirmed.move_to_end(incident.node)
        if self.trip:
            self.trip.incidents.setdefault(incident.node, incident)
            return None
        fault = _fault_of(incident.records[0])
        self._failures.add(incident.node, fault, now)
        self._latest[incident.node] = incident
        if spread := self._failures.spread(fault, now):
            counted = {node: self._latest[node] for node in spread.nodes}
            went_ahead = sum(it.admitted_at is not None for it in counted.values())
            self.trip = Trip(self.scope, now, counted, went_ahead, str(spread))
            return self.trip
        return None

    def reset(self) -> None:
        self.trip, self._failures = None, Failures(self.scope)
        self._confirmed.clear()
        self._unexamined.clear()

    def admit(self) -> None:
        self.in_repair += 1
        self.out_of_service += 1
        self.peak_in_repair = max(self.peak_in_repair, self.in_repair)
        self.peak_out_of_service = max(self.peak_out_of_service, self.out_of_service)

    def end_wait(self, incident: Incident, now: float) -> None:
        self._run_clock(now)
        before = self._waiting.pop(incident)
        for gate, total in self._closed_for.items():
            if seconds := total - before.get(gate, 0):
                incident.waits[self.scope.name, gate] = seconds

    def decide(self, now: float) -> None:
        """Called after every change. The runner admits a node when none of its scopes refuses."""
        self._run_clock(now)
        refused = refusal([self._load(now)], takes_out=True) if self._waiting else None
        self.gate = refused.gate if refused else None

    def _load(self, now: float) -> Load:
        self._forget(now)
        counts = self.in_repair, self.out_of_service, len(self._confirmed), len(self._unexamined)
        return Load(self.scope, *counts, is_tripped=self.trip is not None)

    def _forget(self, now: float) -> None:
        for nodes in (self._confirmed, self._unexamined):
            while nodes and next(iter(nodes.values()))[0] <= now - self.scope.breaker_window:
                nodes.popitem(last=False)

    def _run_clock(self, now: float) -> None:
        if self.gate:
            self._closed_for[self.gate] = self._closed_for.get(self.gate, 0) + (now - self._gate_since)
        self._gate_since = now


def _fault_of(record: Record) -> str | None:
    """What the runner would compare: the fault without its place. Text that calls it unknown names none."""
    text = (record.fault or "")[:_LONGEST_FAULT]
    if xid := hints.xid((), text):
        return f"xid {xid}"
    words = _PLACES.sub("", " ".join(it for it in text.split() if it.strip(":,") != record.node)).casefold().split()
    return None if "unknown" in " ".join(words) else " ".join(words) or None
