"""GPU-hours lost. A GPU is lost only once at a time, and is charged to the incident that took it first."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from .case import Case
from .window import HOUR, Span

_START, _END = attrgetter("start"), attrgetter("end")


class Loss(NamedTuple):
    case: Case
    start: float
    end: float
    # Below zero, it takes back the part of a job that is charged as a node.
    gpus: float
    is_blast: bool

    @property
    def gpu_hours(self) -> float:
        return self.gpus * (self.end - self.start) / HOUR


def losses_of(cases: Iterable[Case], span: Span) -> list[Loss]:
    """Cut to the span."""
    on_nodes: dict[str, list[Loss]] = defaultdict(list)
    on_jobs: dict[tuple[str, ...], list[Loss]] = defaultdict(list)
    shares: dict[tuple[str, ...], dict[str, float]] = defaultdict(dict)
    for case in cases:
        if case.was_out:
            on_nodes[case.node].append(Loss(case, case.started_at, case.ended_at, case.gpus, False))
        for job in case.jobs or ():
            on_jobs[job.key].append(Loss(case, job.start, job.end, job.gpus, True))
            shares[job.key][case.node] = job.gpus_here
    outages = {node: _one_at_a_time(claims, span) for node, claims in on_nodes.items()}
    found = [loss for its in outages.values() for loss in its]
    for key, claims in on_jobs.items():
        stops = _one_at_a_time(claims, span)
        found += stops
        for node, share in shares[key].items() if stops else ():
            found += (
                Loss(stop.case, max(stop.start, outage.start), min(stop.end, outage.end), -share, True)
                for outage in _during(outages.get(node, ()), stops[0].start, stops[-1].end)
                for stop in _during(stops, outage.start, outage.end)
            )
    return found


def _one_at_a_time(claims: Iterable[Loss], span: Span) -> list[Loss]:
    pieces, covered = [], span.start
    for claim in sorted(claims, key=_START):
        start, end = max(claim.start, covered), min(claim.end, span.end)
        if end > start:
            pieces.append(Loss(claim.case, start, end, claim.gpus, claim.is_blast))
            covered = end
    return pieces


def _during(pieces: Sequence[Loss], start: float, end: float) -> Iterator[Loss]:
    """The pieces are in order, and do not overlap."""
    for place in range(bisect_right(pieces, start, key=_END), len(pieces)):
        if pieces[place].start >= end:
            return
        yield pieces[place]
