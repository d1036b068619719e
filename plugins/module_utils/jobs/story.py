"""The lines of a job's last failure, each with its node and rank, and what is known of their order."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from itertools import islice
from typing import Iterable, Iterator

from ..model.job import expand_hostlist
from ..model.job_verdict import Clue, Layout
from .clock import between, is_later
from .messages import COMPLAINTS, DEATHS, ENDINGS, TEARDOWNS, Kind
from .output import Log, Output
from .placement import Placement
from .sighting import Sighting

_ATTEMPT = re.compile(r"(.*)attempt_(\d{1,6})/")
# More suspects than this are a wider event, however large the job.
_MOST_SUSPECTS = 16


@dataclass(eq=False)
class Event:
    kind: Kind
    seen: Sighting
    file: int
    node: str | None
    rank: int | None

    @property
    def speaker(self) -> object:
        return self.rank if self.rank is not None else (self.file, self.seen.speaker)

    @property
    def clue(self) -> Clue:
        message = self.seen.message or f"One of many lines of the kind {self.kind.value}. {self.seen.detail}".strip()
        return Clue(self.node, message, "output", self.rank, self.seen.at)

    def precedes(self, other: Event) -> bool:
        """False where the order is not known."""
        if self.file == other.file:
            return self.seen.line < other.seen.line
        return bool(self.seen.at and other.seen.at and between(self.seen.at, other.seen.at) > 1)


class Firsts:
    """Answers in one step whether any of many events precedes another."""

    def __init__(self, events: Iterable[Event]) -> None:
        self._by_file: dict[int, Event] = {}
        self._soonest: Event | None = None
        for event in events:
            self._by_file.setdefault(event.file, event)
            if event.seen.at and (not self._soonest or event.seen.at < (self._soonest.seen.at or 0)):
                self._soonest = event

    def precede(self, event: Event) -> bool:
        return any(first and first.precedes(event) for first in (self._by_file.get(event.file), self._soonest))


class Story:
    def __init__(self, layout: Layout, output: Output) -> None:
        self.layout, self.logs = layout, _last_attempts(list(output.logs.values()))
        self.placement = Placement(layout, self.logs)
        stepped = [log for log in self.logs if log.step_at]
        self.last_step = max(stepped, key=lambda log: log.step_at or 0) if stepped else None
        self.events = [event for file, log in enumerate(self.logs) for event in self._events_of(file, log)]
        named = (self.placement.node(log, it) for log in self.logs for it in log.addresses)
        self.nodes = layout.nodes or distinct([*named, *(it.node for it in self.events)])
        self._by_kind: dict[Kind, list[Event]] = {}
        for event in self.events:
            self._by_kind.setdefault(event.kind, []).append(event)
        self.ending = min(self.of(*ENDINGS), key=lambda it: it.kind is Kind.CANCELLED, default=None)
        self._endings, self.teardowns = Firsts(self.of(*ENDINGS)), Firsts(self.of(*TEARDOWNS))
        self.complaints = [it for it in self.of(*COMPLAINTS, Kind.ABSENT) if self._is_complaint(it)]

    def of(self, *kinds: Kind) -> list[Event]:
        """By file and line."""
        found = [event for kind in kinds for event in self._by_kind.get(kind, ())]
        return sorted(found, key=lambda it: (it.file, it.seen.line))

    def complaining_ranks(self) -> set[int]:
        """Unlike `complaints`, this counts those that complained only as the job was taken down."""
        return set(ranks_of(self.of(*COMPLAINTS)))

    def is_after_the_end(self, event: Event) -> bool:
        return self._endings.precede(event)

    def is_wide(self, nodes: list[str]) -> bool:
        """What most nodes report at once is no one node's fault."""
        return len(nodes) > _MOST_SUSPECTS or (len(nodes) > 1 and 2 * len(nodes) > len(self.nodes))

    def nodes_of(self, ranks: Iterable[int]) -> list[str]:
        return distinct(map(self.placement.node_of, ranks))

    def has_output_of(self, node: str) -> bool:
        """A node whose file was not read is not silent."""
        files = {it.file for it in self.complaints}
        owners = [self.placement.node_of_file(log) for log in self.logs]
        if any(owners[file] for file in files):
            return node in owners
        return len(files) <= 1 or len(self.logs) >= len(self.nodes)

    def lone_death_after(self, event: Event) -> Event | None:
        """The one node whose processes died before anyone else noticed. It places a line that has no prefix."""
        others = Firsts(self.of(*COMPLAINTS, *TEARDOWNS))
        deaths = [it for it in self.of(*DEATHS) if it.node and event.precedes(it) and not others.precede(it)]
        return deaths[0] if len(distinct(it.node for it in deaths)) == 1 else None

    def _is_complaint(self, event: Event) -> bool:
        """Every rank complains once the job is being taken down."""
        if self.is_after_the_end(event) or self.teardowns.precede(event):
            return False
        if not self.ending or self.ending.kind is Kind.SOME_NODE_FAILED or event.kind is Kind.TIMEOUT:
            return True
        # The signal reaches the ranks before Slurm's notice reaches the file.
        return event.kind is not Kind.CLOSED and event.precedes(self.ending)

    def _events_of(self, file: int, log: Log) -> Iterator[Event]:
        # Errors and steps are often in two files. Then only their times show that the job went on.
        is_elsewhere = self.last_step is not None and self.last_step is not log
        step_at = self.last_step.step_at if self.last_step and is_elsewhere else None
        over = [it.line for it in log.sightings if it.kind not in ENDINGS and is_later(it.at, step_at, 120)]
        for sighting in log.sightings:
            if over and sighting.line <= over[-1]:
                continue
            for it in _each_host(sighting):
                yield Event(it.kind, it, file, self.placement.node(log, it), self.placement.rank(log, it))


def distinct(names: Iterable[str | None]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name]


def ranks_of(events: Iterable[Event]) -> list[int]:
    return list(dict.fromkeys(it.rank for it in events if it.rank is not None))


def _each_host(sighting: Sighting) -> list[Sighting]:
    if sighting.kind is not Kind.NODE_FAILURE:
        return [sighting]
    try:
        return [replace(sighting, named=name) for name in islice(expand_hostlist(sighting.named.rstrip(".,")), 256)]
    except ValueError:
        return []


def _last_attempts(logs: list[Log]) -> list[Log]:
    """torchrun's --log-dir has a folder for each restart."""
    found = [(log, _ATTEMPT.match(log.name)) for log in logs]
    last: dict[str, int] = {}
    for _, it in found:
        if it:
            last[it[1]] = max(last.get(it[1], 0), int(it[2]))
    return [log for log, it in found if not it or int(it[2]) == last[it[1]]]
