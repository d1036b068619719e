"""What the fleet guards would have done with past incidents: a discrete-event model around the runner's own rule."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..engine.admission import FLEET, Gate, Scope, rack_scope_name
from ..settings.guards import FleetLimits, RackLimits
from .records import Record
from .scopes import Incident, ScopeState, Trip

# Incidents by their turn, which is the order in which they were found faulty.
Queue = list[tuple[int, Incident]]


@dataclass(frozen=True)
class Timing:
    """The seconds that a history does not record."""

    look: int = 30
    repair: int = 15 * 60
    reset: int = 60 * 60


@dataclass(frozen=True)
class Fleet:
    nodes: int
    limits: FleetLimits
    # By node. A node without a rack answers to the fleet alone.
    racks: Mapping[str, str]
    rack_limits: RackLimits


@dataclass(frozen=True)
class Replayed:
    incidents: list[Incident]
    trips: list[Trip]
    fleet: ScopeState
    racks: list[ScopeState]


def replay(records: Iterable[Record], fleet: Fleet, timing: Timing) -> Replayed:
    return _Replay(fleet, timing).run(records)


class _Replay:
    def __init__(self, fleet: Fleet, timing: Timing) -> None:
        self._timing, self._rack_of, self._free_looks = timing, fleet.racks, fleet.limits.investigations
        self._fleet = ScopeState(Scope.of(FLEET, fleet.limits, fleet.nodes))
        self._racks = {
            rack: ScopeState(Scope.of(rack_scope_name(rack), fleet.rack_limits, nodes))
            for rack, nodes in sorted(Counter(fleet.racks.values()).items())
        }
        self._now, self._turns = 0.0, itertools.count()
        self._events: list[tuple[float, int, Callable[[Any], None], object]] = []
        self._incidents: list[Incident] = []
        self._trips: list[Trip] = []
        self._open: dict[str, Incident] = {}
        self._to_look_at: deque[Incident] = deque()
        self._asking: Queue = []
        # Set aside until their rack changes, so that a long queue is not gone through at every event.
        self._refused_by: dict[ScopeState, Queue] = defaultdict(list)
        self._changed: set[ScopeState] = set()

    def run(self, records: Iterable[Record]) -> Replayed:
        ordered = sorted(records, key=lambda it: (it.started_at, it.node, it.fault or ""))
        for started_at, together in itertools.groupby(ordered, key=lambda it: it.started_at.timestamp()):
            self._run_until(started_at)
            self._now = started_at
            self._finish_due()
            for record in together:
                self._report(record)
            self._go_on()
        self._run_until(math.inf)
        for incident in self._open.values():
            if incident.admitted_at is None:
                self._end_wait(incident)
        return Replayed(self._incidents, self._trips, self._fleet, list(self._racks.values()))

    def _run_until(self, time: float) -> None:
        while self._events and self._events[0][0] < time:
            self._now = self._events[0][0]
            self._finish_due()
            self._go_on()

    def _finish_due(self) -> None:
        while self._events and self._events[0][0] <= self._now:
            _, _, handle, subject = heapq.heappop(self._events)
            handle(subject)

    def _at(self, time: float, handle: Callable[[Any], None], subject: object) -> None:
        heapq.heappush(self._events, (time, next(self._turns), handle, subject))

    def _report(self, record: Record) -> None:
        if incident := self._open.get(record.node):
            incident.records.append(record)
            if incident.admitted_at is not None:
                incident.back_at = max(incident.back_at, self._now + _downtime(record))
            return
        rack = self._rack_of.get(record.node)
        incident = Incident([record], (self._fleet,) if rack is None else (self._fleet, self._racks[rack]), self._now)
        self._open[record.node] = incident
        self._incidents.append(incident)
        self._to_look_at.append(incident)
        for scope in incident.scopes:
            scope.report(incident, self._now)
        self._changed.update(incident.scopes)

    def _go_on(self) -> None:
        while self._to_look_at and self._free_looks:
            self._look(self._to_look_at.popleft())
        self._decide()
        while self._asking and not self._fleet.gate:
            turn, incident = heapq.heappop(self._asking)
            if (rack := incident.scopes[-1]).gate:
                heapq.heappush(self._refused_by[rack], (turn, incident))
            else:
                self._admit(incident)
                self._decide()

    def _decide(self) -> None:
        while self._changed:
            scope = self._changed.pop()
            scope.decide(self._now)
            if not scope.gate and self._refused_by.get(scope):
                heapq.heappush(self._asking, heapq.heappop(self._refused_by[scope]))

    def _look(self, incident: Incident) -> None:
        if queued := self._now - incident.reported_at:
            incident.waits[FLEET, Gate.BUDGET_INVESTIGATIONS] = queued
        self._free_looks -= 1
        self._at(self._now + self._timing.look, self._confirm, incident)

    def _confirm(self, incident: Incident) -> None:
        self._free_looks += 1
        heapq.heappush(self._asking, (next(self._turns), incident))
        for scope in incident.scopes:
            if trip := scope.confirm(incident, self._now):
                self._trips.append(trip)
                self._at(self._now + self._timing.reset, self._reset, scope)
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
        self._at(self._now + self._timing.repair, self._end_repair, incident)

    def _end_wait(self, incident: Incident) -> None:
        for scope in incident.scopes:
            scope.end_wait(incident, self._now)
        if incident.waits:
            incident.waited = self._now - incident.reported_at - self._timing.look

    def _end_repair(self, incident: Incident) -> None:
        for scope in incident.scopes:
            scope.in_repair -= 1
        self._changed.update(incident.scopes)
        self._bring_back(incident)

    def _bring_back(self, incident: Incident) -> None:
        """A fault that has joined since may have put it off."""
        if incident.back_at <= self._now:
            del self._open[incident.node]
            for scope in incident.scopes:
                scope.out_of_service -= 1
            self._changed.update(incident.scopes)
        elif incident.back_at < math.inf:
            self._at(incident.back_at, self._bring_back, incident)


def _downtime(record: Record) -> float:
    return (record.resolved_at - record.started_at).total_seconds() if record.resolved_at else math.inf
