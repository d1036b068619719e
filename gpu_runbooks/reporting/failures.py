"""How often nodes fail, and how often a repair does not last."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .case import Case, Outcome
from .gathering import Gathered
from .spread import share


@dataclass(slots=True)
class Failure:
    """A node that is out cannot fail again, so incidents that overlap on it are one failure."""

    first: Case
    # The one that ends last.
    last: Case
    next: Failure | None = None


def failures_of(gathered: Gathered) -> list[Failure]:
    """Those that began in the window."""
    found, latest = [], dict[str, Failure]()
    for case in (it for it in gathered.cases if it.is_failure):
        earlier = latest.get(case.node)
        if earlier and (case.started_at < earlier.last.ended_at or case.started_at == earlier.first.started_at):
            earlier.last = case if case.ended_at > earlier.last.ended_at else earlier.last
            continue
        latest[case.node] = Failure(case, case)
        found.append(latest[case.node])
        if earlier:
            earlier.next = found[-1]
    inside = set(gathered.inside)
    return [it for it in found if it.first in inside]


def recurrence(failures: list[Failure], gathered: Gathered, within: int) -> dict[str, Any]:
    """The share leaves out all recent repairs: to keep those that have failed already would inflate it."""
    repairs = [it for it in failures if it.last.outcome is Outcome.RESOLVED]
    again = [(it, it.next) for it in repairs if it.next and it.next.first.started_at - it.last.ended_at <= within]
    latest = gathered.known_until - within
    followed = sum(it.last.ended_at <= latest for it in repairs)
    return {
        "within_days": round(within / 86400, 4),
        "repairs": len(repairs),
        "recurred": len(again),
        "same_fault": sum(
            bool(new.first.fault) and new.first.fault in (it.first.fault, it.last.fault) for it, new in again
        ),
        "too_recent": len(repairs) - followed,
        "share": share(sum(it.last.ended_at <= latest for it, _ in again), followed),
        "on_probation": sum(it.was_on_probation for it in gathered.incidents),
    }
