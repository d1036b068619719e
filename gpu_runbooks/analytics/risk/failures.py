"""Each node's failure history as of one time: deduplicated, checked for lemons, and described in words."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import exp, inf, lgamma, log

from ...model.incident import PastIncident

_DAY = timedelta(days=1)
# In days. An export may have one row per GPU, and a person files a ticket some time after the alert.
_SAME_SOURCE_GAP, _TICKET_DELAY, _OVERLAP_GAP = 1 / 1440, 1 / 24, 1
# A failure this soon after the last failure or return is the same problem, such as a repair that did not hold.
_RELAPSE_DAYS = 1
_RECENT_DAYS = 90
_LEMON_MIN_FAILURES, _LEMON_P_VALUE = 3, 0.01
_MAX_FAULT_LENGTH = 80


@dataclass(slots=True)
class Failure:
    """Times are days relative to the time of the ranking, so the past is negative."""

    start: float
    # None while the node is still down.
    end: float | None
    fault: str | None
    from_import: bool
    from_runner: bool


def by_node(
    imported: Iterable[PastIncident], from_runner: Iterable[PastIncident], at: datetime, name_of: Callable[[str], str]
) -> dict[str, list[Failure]]:
    """Return each node's failures as known at `at`, oldest first.

    The caller passes only those of the runner's incidents that an inspection had confirmed by `at`.
    """
    found: dict[str, list[Failure]] = defaultdict(list)
    earlier = (it for it in imported if it.started_at < at)
    for is_runner, records in ((True, from_runner), (False, earlier)):
        for it in records:
            end = (it.resolved_at - at) / _DAY if it.resolved_at and it.resolved_at <= at else None
            start = (it.started_at - at) / _DAY
            found[name_of(it.node)].append(Failure(start, end, it.fault, not is_runner, is_runner))
    return {node: _deduplicate(found[node]) for node in sorted(found)}


def last_return(failures: Sequence[Failure]) -> float | None:
    """Return when the node last came back into service, or None while it is down.

    An imported ticket that is still open after a later failure has ended is assumed to be forgotten. An incident
    of the runner keeps the node down until the runner sees the node return.
    """
    runners_latest = next((it for it in reversed(failures) if it.from_runner), failures[-1])
    if failures[-1].end is None or runners_latest.end is None:
        return None
    return max(it.end for it in failures if it.end is not None)


def _deduplicate(failures: Sequence[Failure]) -> list[Failure]:
    kept: list[Failure] = []
    for failure in sorted(failures, key=lambda it: (it.start, it.from_runner, it.fault or "")):
        if kept and _is_duplicate(kept[-1], failure):
            _merge_into(kept[-1], failure)
        else:
            kept.append(failure)
    return kept


def _is_duplicate(first: Failure, second: Failure) -> bool:
    gap = second.start - first.start
    if (first.from_runner and second.from_runner) or (first.from_import and second.from_import):
        return gap <= _SAME_SOURCE_GAP
    # The gap is limited because a ticket that nobody closed overlaps every later failure.
    overlaps = (first.end is None or second.start <= first.end) and gap <= _OVERLAP_GAP
    return overlaps or gap <= _TICKET_DELAY


def _merge_into(first: Failure, second: Failure) -> None:
    if first.from_runner == second.from_runner:
        first.end = None if first.end is None or second.end is None else max(first.end, second.end)
    elif second.from_runner:
        # The runner's end time wins, because people close tickets late.
        first.end = second.end
    first.fault = first.fault or second.fault
    first.from_runner |= second.from_runner
    first.from_import |= second.from_import


def find_lemons(failures: Mapping[str, Sequence[Failure]], fleet_size: int) -> dict[str, str]:
    """Return the nodes that fail more often than chance explains, each with a reason to show."""
    counts = {node: _recent_separate_failures(its) for node, its in failures.items()}
    total, lemons = sum(counts.values()), {}
    for node, count in counts.items():
        usual = (total - count) / max(fleet_size - 1, 1)
        if count >= _LEMON_MIN_FAILURES and _poisson_at_least(count, usual) < _LEMON_P_VALUE:
            lemons[node] = f"a lemon: {count} separate failures in {_RECENT_DAYS} days; other nodes average {usual:.1f}"
    return lemons


def _recent_separate_failures(failures: Sequence[Failure]) -> int:
    events = [(it.start, False) for it in failures] + [(it.end, True) for it in failures if it.end is not None]
    count, previous = 0, -inf
    for time, is_return in sorted(events):
        count += not is_return and time >= -_RECENT_DAYS and time - previous > _RELAPSE_DAYS
        previous = time
    return count


def _poisson_at_least(count: int, mean: float) -> float:
    return 1 - sum(exp(fewer * log(mean) - mean - lgamma(fewer + 1)) for fewer in range(count)) if mean else 0


def describe(failures: Sequence[Failure]) -> Iterator[str]:
    """Summarise one node's failures for the ranking's `reasons`."""
    if not failures:
        yield "no failure on record"
        return
    latest, returned = failures[-1], last_return(failures)
    fault = f" ({_shorten(latest.fault)})" if latest.fault else ""
    state = "is still down" if returned is None else f"returned {_ago(returned)}"
    yield f"failed {_ago(latest.start)}{fault} and {state}"
    if len(failures) > 1:
        recent = [it for it in failures if it.start >= -_RECENT_DAYS]
        yield f"{len(failures)} failures on record, {len(recent)} in the last {_RECENT_DAYS} days"
        for text, times in Counter(it.fault for it in recent if it.fault).most_common(1):
            if times > 1:
                yield f"the same fault {times} times in the last {_RECENT_DAYS} days ({_shorten(text)})"


def _ago(time: float) -> str:
    if time > -2 / 24:
        return f"{abs(time) * 1440:.0f} min ago"
    return f"{-time * 24:.0f} h ago" if time > -2 else f"{-time:.0f} days ago"


def _shorten(fault: str) -> str:
    line = " ".join(fault.split())
    return line if len(line) <= _MAX_FAULT_LENGTH else f"{line[: _MAX_FAULT_LENGTH - 3]}..."
