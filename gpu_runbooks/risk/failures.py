"""Each node's failures as they were known at one time. Nothing later gets past this module."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from ..history.records import Record

DAY = 86400
# In days. An export may have a row for each GPU, and a person writes a ticket some time after the alert.
_ONE_EVENT, _ONE_REPORT, _ONE_OUTAGE = 1 / 1440, 1 / 24, 1


@dataclass(slots=True)
class Failure:
    # Days before the time of the ranking are negative.
    start: float
    # None while the node is still down.
    end: float | None
    fault: str | None = None
    is_imported: bool = False
    is_own: bool = False


def by_node(
    imported: Iterable[Record], own: Iterable[Record], at: datetime, name_of: Callable[[str], str]
) -> dict[str, list[Failure]]:
    """Oldest first. The store has left out the runner's own faults that no look had shown by then."""
    found: dict[str, list[Failure]] = defaultdict(list)
    earlier = (it for it in imported if it.started_at < at)
    for is_own, records in ((True, own), (False, earlier)):
        for it in records:
            end = (it.resolved_at - at).total_seconds() / DAY if it.resolved_at and it.resolved_at <= at else None
            start = (it.started_at - at).total_seconds() / DAY
            found[name_of(it.node)].append(Failure(start, end, it.fault, not is_own, is_own))
    return {node: _each_once(found[node]) for node in sorted(found)}


def back_since(failures: Sequence[Failure]) -> float | None:
    """The node's latest return, or None while it is down.

    An imported ticket that was open when a later failure ended is taken for one that nobody closed. The runner's own
    word stands until it sees the node return.
    """
    own = next((it for it in reversed(failures) if it.is_own), failures[-1])
    if failures[-1].end is None or own.end is None:
        return None
    return max(it.end for it in failures if it.end is not None)


def _each_once(failures: Sequence[Failure]) -> list[Failure]:
    kept: list[Failure] = []
    for failure in sorted(failures, key=lambda it: (it.start, it.is_own, it.fault or "")):
        if kept and _is_the_same(kept[-1], failure):
            _join(kept[-1], failure)
        else:
            kept.append(failure)
    return kept


def _is_the_same(first: Failure, second: Failure) -> bool:
    apart = second.start - first.start
    if (first.is_own and second.is_own) or (first.is_imported and second.is_imported):
        return apart <= _ONE_EVENT
    # With a limit, since a ticket that nobody closed would swallow every later failure.
    overlaps = (first.end is None or second.start <= first.end) and apart <= _ONE_OUTAGE
    return overlaps or apart <= _ONE_REPORT


def _join(first: Failure, second: Failure) -> None:
    if first.is_own == second.is_own:
        first.end = None if first.end is None or second.end is None else max(first.end, second.end)
    elif second.is_own:
        # The runner saw the node return, and a ticket is closed when someone remembers.
        first.end = second.end
    first.fault = first.fault or second.fault
    first.is_own |= second.is_own
    first.is_imported |= second.is_imported
