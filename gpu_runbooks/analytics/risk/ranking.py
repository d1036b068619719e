"""Ranks nodes by a decayed count of their distinct failures, marks lemons, and gives each a chance of failing."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import exp, expm1, inf, lgamma, log, log1p

from ...inventory.hosts import Inventory, Names
from ...model.incident import PastIncident
from ...settings import Settings
from ...store.database import Transaction
from . import precursors
from .precursors import Kind, Precursor

_DAY = timedelta(days=1)
# In days. An export may have one row per GPU, and a person files a ticket some time after the alert.
_SAME_SOURCE_GAP, _TICKET_DELAY, _OVERLAP_GAP = 1 / 1440, 1 / 24, 1
# A failure this soon after the last failure or return is the same problem, such as a repair that did not hold.
_RELAPSE_DAYS = 1
_RECENT_DAYS = 90
_LEMON_MIN_FAILURES, _LEMON_P_VALUE = 3, 0.01
_MAX_FAULT_LENGTH = 80
HALF_LIFE_DAYS = 7
_WEEK = 7
_FITTED_WEEKS, _FIT_ROUNDS = 26, 40
# Each default weighs as much as one failure in the fit, so the defaults matter only while the history is short.
_DEFAULT_BASE, _DEFAULT_SLOPE = 0.014, 0.1
# What each kind of precursor adds to the exponent. The weight is a judgement: the fault trace has no telemetry.
_PRECURSOR_WEIGHT = 0.05
_STALE_HISTORY_DAYS, _SHORT_HISTORY_DAYS = 30, 28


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


@dataclass(frozen=True, slots=True)
class Risk:
    """One node's row in the ranking. The field names are the keys of `risk --json`."""

    node: str
    # The chance of at least one new failure within a week.
    score: float
    # That chance from the failure history alone, without precursors.
    history_score: float
    down: bool
    lemon: bool
    # None without an inventory.
    in_inventory: bool | None
    trends: list[Kind]
    reasons: list[str]


@dataclass(frozen=True)
class Ranking:
    at: datetime
    failures: int
    # Why the scores may be wrong.
    warnings: list[str]
    # Riskiest first.
    nodes: list[Risk]


def rank(
    tx: Transaction,
    settings: Settings,
    inventory: Inventory | None,
    at: datetime,
    from_prometheus: Iterable[Precursor] = (),
) -> Ranking:
    """Rank the nodes from what the database knew at `at`, and from any precursors that the caller has fetched."""
    inspections = tx.faults.latest_inspections(at - precursors.INSPECTION_MAX_AGE, at)
    trends = [*from_prometheus, *(found for it in inspections for found in precursors.from_inspection(it))]
    ranking = rank_records(tx.imported.all().values(), at, inventory, tx.faults.known_at(at), trends)
    for risk in ranking.nodes:
        if risk.in_inventory is False:
            risk.reasons.append(f"not in the inventory's group {settings.group}")
    return ranking


def rank_records(
    imported: Iterable[PastIncident],
    at: datetime,
    inventory: Inventory | None = None,
    from_runner: Iterable[PastIncident] = (),
    trends: Iterable[Precursor] = (),
) -> Ranking:
    """Rank the inventory's nodes, and every other node that has a failure or a precursor."""
    name_of = Names(inventory).__getitem__
    history, fleet = by_node(imported, from_runner, at, name_of), set(inventory.nodes if inventory else ())
    summaries: dict[str, dict[Kind, str]] = defaultdict(dict)
    for precursor in trends:
        summaries[name_of(precursor.node)].setdefault(precursor.kind, precursor.summary)
    nodes = {*fleet, *history, *summaries}
    model, lemons = fit(history, fleet), find_lemons(history, len(nodes))

    def risk_of(node: str) -> Risk:
        past, its_trends = history.get(node, []), summaries.get(node, {})
        return Risk(
            node,
            score=model.chance(past, len(its_trends)),
            history_score=model.chance(past),
            down=bool(past) and last_return(past) is None,
            lemon=node in lemons,
            in_inventory=node in fleet if inventory else None,
            trends=list(its_trends),
            reasons=[*([lemons[node]] if node in lemons else []), *describe(past), *its_trends.values()],
        )

    ranked = sorted(map(risk_of, nodes), key=lambda it: (-it.score, it.node))
    return Ranking(at, sum(map(len, history.values())), list(_warnings(history.values(), at)), ranked)


@dataclass(frozen=True)
class Model:
    """Maps a node's decayed failure count to its chance of failing within a week."""

    base: float
    slope: float
    half_life: float

    def chance(self, past: Sequence[Failure], precursor_kinds: int = 0) -> float:
        exponent = self.base + self.slope * _log_count((-it.start for it in past), self.half_life)
        return -expm1(-exponent - _PRECURSOR_WEIGHT * precursor_kinds)


def fit(history: Mapping[str, Sequence[Failure]], fleet: Collection[str], half_life: float = HALF_LIFE_DAYS) -> Model:
    """Fit the model to past weeks: each node's count when a week began, against whether the node failed in it."""
    # Weeks that began before the first failure are left out: nothing may have been recording failures then.
    first = min((past[0].start for past in history.values()), default=0)
    weeks = [start for start in range(-_WEEK * _FITTED_WEEKS, 0, _WEEK) if start > first]
    node_weeks = len(weeks) * sum(node not in history for node in fleet)
    count_sum, counts_before_failure = 0.0, []
    for node, past in history.items():
        failed_weeks = {it.start // _WEEK * _WEEK for it in past}
        for week in weeks:
            # A node outside the inventory is known only because it failed, so its first failure would bias the fit.
            if node in fleet or past[0].start < week:
                count = _log_count([week - it.start for it in past if it.start < week], half_life)
                node_weeks, count_sum = node_weeks + 1, count_sum + count
                if week in failed_weeks:
                    counts_before_failure.append(count)
    base, slope = _DEFAULT_BASE, _DEFAULT_SLOPE
    # Expectation-maximisation: each round divides the failures between the two terms, and keeps both positive.
    for _ in range(_FIT_ROUNDS):
        to_base = to_slope = 1.0
        for count in counts_before_failure:
            chance = -expm1(-base - slope * count)
            to_base += base / chance
            to_slope += slope * count / chance
        base, slope = to_base / (node_weeks + 1 / _DEFAULT_BASE), to_slope / (count_sum + 1 / _DEFAULT_SLOPE)
    return Model(base, slope, half_life)


def _log_count(ages: Iterable[float], half_life: float) -> float:
    """Return ln(1 + decayed count). The logarithm keeps one flapping node from dominating the fit."""
    return log1p(sum(0.5 ** (age / half_life) for age in ages))


def _warnings(histories: Collection[Sequence[Failure]], at: datetime) -> Iterator[str]:
    if not histories:
        yield f"no failure is on record before {at:%F %R} UTC; `import` brings in past incidents"
    elif (latest := max(past[-1].start for past in histories)) < -_STALE_HISTORY_DAYS:
        day = at + timedelta(days=latest)
        yield f"the latest failure on record is from {day:%F}; import any later incidents, or the scores are too low"
    elif min(past[0].start for past in histories) > -_SHORT_HISTORY_DAYS:
        yield (
            f"the failure history covers less than {_SHORT_HISTORY_DAYS} days, which is too short to calibrate "
            "the scores; use only the order of the nodes"
        )
