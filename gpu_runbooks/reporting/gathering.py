"""Brings the runner's incidents and the imported ones together, and settles the window's edges."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from ..history.names import Names
from ..history.records import Record
from ..settings.report import Report
from ..site.inventory import Inventory
from ..store.books import Books
from ..store.past import Outline
from . import collector, own
from .case import COUNTED, Case, Outcome, StoppedJob
from .window import DAY, Span, Window


@dataclass(frozen=True)
class Stored:
    """All that is read from the database, so that the sums need not be done while writers wait."""

    window: Window
    now: float
    outlines: Sequence[Outline]
    imported: Sequence[Record]
    has_runner: bool

    @classmethod
    @collector.paused()
    def read(cls, books: Books, window: Window) -> Stored:
        imported = list(books.imported.all().values())
        return cls(window, books.now.timestamp(), books.past.outlines(window.since), imported, books.past.has_any())


@dataclass(frozen=True)
class Gathered:
    # In the order of their starts. Those around the window are here for their losses and for recurrence.
    cases: Sequence[Case]
    # Those that began in the window.
    inside: Sequence[Case]
    span: Span
    # Up to here, a failure would have been recorded.
    known_until: float
    now: float

    @cached_property
    def incidents(self) -> list[Case]:
        return [it for it in self.inside if it.outcome in COUNTED]

    @cached_property
    def resolved(self) -> list[Case]:
        return [it for it in self.inside if it.outcome is Outcome.RESOLVED]


def gather(stored: Stored, site: Report, inventory: Inventory | None) -> Gathered:
    cases = [own.case_of(it, site.gpus_per_node) for it in stored.outlines]
    cases += _imported(stored.imported, cases, site, inventory)
    cases.sort(key=attrgetter("started_at"))
    since = stored.window.since.timestamp() if stored.window.since else -math.inf
    until = stored.window.until.timestamp() if stored.window.until else math.inf
    known_until = _end_of_history(cases, stored)
    if known_until <= since:
        known_until = stored.now
    end = min(until, max(stored.now, known_until)) if stored.window.until else known_until
    start = since if stored.window.since else cases[0].started_at // DAY * DAY if cases else end
    inside = [it for it in cases if since <= it.started_at < until]
    return Gathered(cases, inside, Span(min(start, end), end), known_until, stored.now)


def _end_of_history(cases: Sequence[Case], stored: Stored) -> float:
    """A file says nothing of the time after its last day, whereas the runner is taken to be watching still."""
    if not cases:
        return stored.now
    last_start = cases[-1].started_at
    last = max([last_start, *(it.ended_at for it in cases if it.ended_at < math.inf)])
    midnight = max(last_start // DAY + 1, math.ceil(last / DAY)) * DAY
    return max(last, stored.now) if stored.has_runner or last <= stored.now < midnight else midnight


def _imported(records: Sequence[Record], own: Sequence[Case], site: Report, inventory: Inventory | None) -> list[Case]:
    gpus_of = {it.node: it.gpus for it in own}
    names = Names(inventory, [*gpus_of, *sorted({it.node for it in records})])
    # The report's own export may have been imported.
    handled = {(it.node, int(it.started_at)) for it in own} if records else set()
    cases = []
    for record in records:
        node, start = names[record.node], record.started_at.timestamp()
        if (node, int(start)) not in handled:
            end = record.resolved_at.timestamp() if record.resolved_at else math.inf
            outcome, gpus = (
                Outcome.RESOLVED if record.resolved_at else Outcome.OPEN,
                gpus_of.get(node, site.gpus_per_node),
            )
            job = site.blast_gpus and StoppedJob((node,), max(site.blast_gpus, gpus), gpus, start, end)
            cases.append(Case(node, record.fault, outcome, start, end, gpus, record.rack, jobs=[job] if job else None))
    return cases
