"""Replays past incidents against the runner's own budgets and breakers, as a discrete-event simulation."""

from __future__ import annotations

import heapq
import itertools
import math
import re
import statistics
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from ..engine.budgets import FLEET, FailureTimes, Scope, ScopeUsage, rack_scope_name, refusal
from ..intake import entry
from ..model.incident import BlockReason, PastIncident
from ..settings.sections import FleetLimits, RackLimits

_LONGEST_FAULT = 300
# A GPU's UUID, PCI address or index.
_GPU_IDS = re.compile(r"\bGPU-[\w-]+|\b[\da-f]{4,8}:[\da-f]{2}:[\da-f]{2}(\.\d)?|(?<=\bGPU) ?#?\d+\b", re.IGNORECASE)
_FAULTS_NAMED = 3


@dataclass(frozen=True)
class Timing:
    """Assumed durations in seconds, which a history does not record. The field names are keys of `replay --json`."""

    # One inspection of a node.
    look: int = 30
    repair: int = 15 * 60
    reset: int = 60 * 60


@dataclass(frozen=True)
class Fleet:
    nodes: int
    limits: FleetLimits
    # Each node's rack. Only the fleet's limits apply to a node without a rack.
    racks: Mapping[str, str]
    rack_limits: RackLimits


@dataclass(eq=False, slots=True)
class Incident:
    """A node's faults, from the first report until the node is back."""

    records: list[PastIncident]
    scopes: tuple[ScopeState, ...]
    reported_at: float
    admitted_at: float | None = None
    back_at: float = 0
    # Seconds waited, in total and by scope and reason. Time blocked by both the fleet and the rack counts under both.
    waited: float = 0
    waits: dict[tuple[str, BlockReason], float] = field(default_factory=dict)

    @property
    def node(self) -> str:
        return self.records[0].node


@dataclass
class Trip:
    scope: Scope
    at: float
    # By node: the incidents that tripped the breaker, and those confirmed before it was reset.
    incidents: dict[str, Incident]
    # How many of those incidents were admitted before the trip.
    went_ahead: int
    cause: str


class ScopeState:
    """The budget usage, breaker and waiting incidents of the fleet or of one rack."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.in_repair = self.out_of_service = self.peak_in_repair = self.peak_out_of_service = 0
        self.trip: Trip | None = None
        # By node, oldest first.
        self._confirmed: OrderedDict[str, tuple[float, Incident]] = OrderedDict()
        self._uninspected: OrderedDict[str, tuple[float, Incident]] = OrderedDict()
        # Failures since the breaker's last reset.
        self._failures = FailureTimes(scope)
        self._latest: dict[str, Incident] = {}
        # A scope blocks all waiting incidents for the same reason, so one timer per reason serves them all.
        self.gate: BlockReason | None = None
        self._blocked_since = 0.0
        self._blocked_for: dict[BlockReason, float] = {}
        self._waiting: dict[Incident, dict[BlockReason, float]] = {}

    def report(self, incident: Incident, now: float) -> None:
        self._expire(now)
        if incident.node not in self._confirmed:
            self._uninspected[incident.node] = now, incident

    def confirm(self, incident: Incident, now: float) -> Trip | None:
        """Record a confirmed fault and start the incident's wait. Return the breaker trip, if this fault causes one."""
        self._run_clock(now)
        self._waiting[incident] = dict(self._blocked_for)
        self._uninspected.pop(incident.node, None)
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
        self.trip, self._failures = None, FailureTimes(self.scope)
        self._confirmed.clear()
        self._uninspected.clear()

    def admit(self) -> None:
        self.in_repair += 1
        self.out_of_service += 1
        self.peak_in_repair = max(self.peak_in_repair, self.in_repair)
        self.peak_out_of_service = max(self.peak_out_of_service, self.out_of_service)

    def end_wait(self, incident: Incident, now: float) -> None:
        self._run_clock(now)
        before = self._waiting.pop(incident)
        for gate, total in self._blocked_for.items():
            if seconds := total - before.get(gate, 0):
                incident.waits[self.scope.name, gate] = seconds

    def decide(self, now: float) -> None:
        """Work out whether the scope blocks repairs now. An incident is admitted when none of its scopes blocks it."""
        self._run_clock(now)
        refused = refusal([self._load(now)], takes_out=True) if self._waiting else None
        self.gate = refused.reason if refused else None

    def _load(self, now: float) -> ScopeUsage:
        self._expire(now)
        counts = self.in_repair, self.out_of_service, len(self._confirmed), len(self._uninspected)
        return ScopeUsage(self.scope, *counts, is_tripped=self.trip is not None)

    def _expire(self, now: float) -> None:
        for nodes in (self._confirmed, self._uninspected):
            while nodes and next(iter(nodes.values()))[0] <= now - self.scope.breaker_window:
                nodes.popitem(last=False)

    def _run_clock(self, now: float) -> None:
        if self.gate:
            self._blocked_for[self.gate] = self._blocked_for.get(self.gate, 0) + (now - self._blocked_since)
        self._blocked_since = now


def _fault_of(record: PastIncident) -> str | None:
    """Normalise a fault's text for comparison, without node and GPU names. Return None for an unknown fault."""
    text = (record.fault or "")[:_LONGEST_FAULT]
    if xid := entry.xid((), text):
        return f"xid {xid}"
    words = _GPU_IDS.sub("", " ".join(it for it in text.split() if it.strip(":,") != record.node)).casefold().split()
    return None if "unknown" in " ".join(words) else " ".join(words) or None


@dataclass(frozen=True)
class Replayed:
    incidents: list[Incident]
    trips: list[Trip]
    fleet: ScopeState
    racks: list[ScopeState]


def replay(records: Iterable[PastIncident], fleet: Fleet, timing: Timing) -> Replayed:
    return _Replay(fleet, timing).run(records)


# A heap of incidents, in the order in which their faults were confirmed.
Queue = list[tuple[int, Incident]]


class _Replay:
    def __init__(self, fleet: Fleet, timing: Timing) -> None:
        self._timing, self._rack_of, self._free_inspections = timing, fleet.racks, fleet.limits.investigations
        self._fleet = ScopeState(Scope.of(FLEET, fleet.limits, fleet.nodes))
        self._racks = {
            rack: ScopeState(Scope.of(rack_scope_name(rack), fleet.rack_limits, nodes))
            for rack, nodes in sorted(Counter(fleet.racks.values()).items())
        }
        self._now, self._sequence = 0.0, itertools.count()
        self._events: list[tuple[float, int, Callable[[Any], None], object]] = []
        self._incidents: list[Incident] = []
        self._trips: list[Trip] = []
        self._open: dict[str, Incident] = {}
        self._to_inspect: deque[Incident] = deque()
        self._ready: Queue = []
        # Incidents blocked by their rack wait here until it changes, so that no event has to scan a long queue.
        self._blocked_by: dict[ScopeState, Queue] = defaultdict(list)
        self._changed: set[ScopeState] = set()

    def run(self, records: Iterable[PastIncident]) -> Replayed:
        ordered = sorted(records, key=lambda it: (it.started_at, it.node, it.fault or ""))
        for started_at, together in itertools.groupby(ordered, key=lambda it: it.started_at.timestamp()):
            self._run_until(started_at)
            self._now = started_at
            self._finish_due()
            for record in together:
                self._report(record)
            self._advance()
        self._run_until(math.inf)
        for incident in self._open.values():
            if incident.admitted_at is None:
                self._end_wait(incident)
        return Replayed(self._incidents, self._trips, self._fleet, list(self._racks.values()))

    def _run_until(self, time: float) -> None:
        while self._events and self._events[0][0] < time:
            self._now = self._events[0][0]
            self._finish_due()
            self._advance()

    def _finish_due(self) -> None:
        while self._events and self._events[0][0] <= self._now:
            _, _, handle, subject = heapq.heappop(self._events)
            handle(subject)

    def _schedule(self, time: float, handle: Callable[[Any], None], subject: object) -> None:
        heapq.heappush(self._events, (time, next(self._sequence), handle, subject))

    def _report(self, record: PastIncident) -> None:
        if incident := self._open.get(record.node):
            incident.records.append(record)
            if incident.admitted_at is not None:
                incident.back_at = max(incident.back_at, self._now + _downtime(record))
            return
        rack = self._rack_of.get(record.node)
        incident = Incident([record], (self._fleet,) if rack is None else (self._fleet, self._racks[rack]), self._now)
        self._open[record.node] = incident
        self._incidents.append(incident)
        self._to_inspect.append(incident)
        for scope in incident.scopes:
            scope.report(incident, self._now)
        self._changed.update(incident.scopes)

    def _advance(self) -> None:
        while self._to_inspect and self._free_inspections:
            self._inspect(self._to_inspect.popleft())
        self._decide()
        while self._ready and not self._fleet.gate:
            turn, incident = heapq.heappop(self._ready)
            if (rack := incident.scopes[-1]).gate:
                heapq.heappush(self._blocked_by[rack], (turn, incident))
            else:
                self._admit(incident)
                self._decide()

    def _decide(self) -> None:
        while self._changed:
            scope = self._changed.pop()
            scope.decide(self._now)
            if not scope.gate and self._blocked_by.get(scope):
                heapq.heappush(self._ready, heapq.heappop(self._blocked_by[scope]))

    def _inspect(self, incident: Incident) -> None:
        if queued := self._now - incident.reported_at:
            incident.waits[FLEET, BlockReason.BUDGET_INVESTIGATIONS] = queued
        self._free_inspections -= 1
        self._schedule(self._now + self._timing.look, self._confirm, incident)

    def _confirm(self, incident: Incident) -> None:
        self._free_inspections += 1
        heapq.heappush(self._ready, (next(self._sequence), incident))
        for scope in incident.scopes:
            if trip := scope.confirm(incident, self._now):
                self._trips.append(trip)
                self._schedule(self._now + self._timing.reset, self._reset, scope)
        self._changed.update(incident.scopes)

    def _reset(self, scope: ScopeState) -> None:
        scope.reset()
        self._changed.add(scope)

    def _admit(self, incident: Incident) -> None:
        self._end_wait(incident)
        incident.admitted_at = self._now
        incident.back_at = self._now + max(self._timing.repair, *map(_downtime, incident.records))
        for scope in incident.scopes:
            scope.admit()
        self._changed.update(incident.scopes)
        self._schedule(self._now + self._timing.repair, self._end_repair, incident)

    def _end_wait(self, incident: Incident) -> None:
        for scope in incident.scopes:
            scope.end_wait(incident, self._now)
        if incident.waits:
            incident.waited = self._now - incident.reported_at - self._timing.look

    def _end_repair(self, incident: Incident) -> None:
        for scope in incident.scopes:
            scope.in_repair -= 1
        self._changed.update(incident.scopes)
        self._return_to_service(incident)

    def _return_to_service(self, incident: Incident) -> None:
        """Return the node to service, or try again later if a newer fault has extended its downtime."""
        if incident.back_at <= self._now:
            del self._open[incident.node]
            for scope in incident.scopes:
                scope.out_of_service -= 1
            self._changed.update(incident.scopes)
        elif incident.back_at < math.inf:
            self._schedule(incident.back_at, self._return_to_service, incident)


def _downtime(record: PastIncident) -> float:
    return (record.resolved_at - record.started_at).total_seconds() if record.resolved_at else math.inf


def summarise(replayed: Replayed) -> dict[str, Any]:
    incidents = replayed.incidents
    return {
        "incidents": len(incidents),
        "at_once": sum(not it.waits for it in incidents),
        "waited": sum(bool(it.waits) for it in incidents),
        "still_waiting": sum(it.admitted_at is None for it in incidents),
        "waits": _waits(incidents),
        "trips": [_trip(trip) for trip in replayed.trips],
        "scopes": [_scope(scope) for scope in (replayed.fleet, *replayed.racks)],
    }


def _waits(incidents: Iterable[Incident]) -> list[dict[str, Any]]:
    """Summarise waits by settings section (`fleet` or `rack`) and reason. All racks count together."""
    by_gate = defaultdict(list)
    for incident in incidents:
        for (scope, gate), seconds in incident.waits.items():
            by_gate["fleet" if scope == FLEET else "rack", gate.value].append(seconds)
    return [
        {"limits": limits, "gate": gate, **_wait_statistics(waits)} for (limits, gate), waits in sorted(by_gate.items())
    ]


def _wait_statistics(seconds: Sequence[float]) -> dict[str, float]:
    return {
        "incidents": len(seconds),
        "median_seconds": round(statistics.median(seconds), 1),
        "longest_seconds": round(max(seconds), 1),
        "total_seconds": round(sum(seconds), 1),
    }


def _trip(trip: Trip) -> dict[str, Any]:
    faults = Counter(filter(None, (it.records[0].fault for it in trip.incidents.values())))
    return {
        "at": datetime.fromtimestamp(trip.at, UTC).isoformat(timespec="seconds"),
        "scope": trip.scope.name,
        "nodes": len(trip.incidents),
        "cause": trip.cause,
        "went_ahead": trip.went_ahead,
        "faults": [{"fault": fault, "nodes": nodes} for fault, nodes in faults.most_common(_FAULTS_NAMED)],
    }


def _scope(state: ScopeState) -> dict[str, Any]:
    limits = asdict(state.scope)
    peaks = {"in_repair": state.peak_in_repair, "out_of_service": state.peak_out_of_service}
    return {"scope": limits.pop("name"), "nodes": limits.pop("nodes"), "limits": limits, "peaks": peaks}
