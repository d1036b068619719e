"""Ranks nodes by a decayed count of their failures, and turns that count into a chance of failing within a week.

The chance is 1 - exp(-(base + slope * ln(1 + count))). Each ranking fits `base` and `slope` to the fleet's own past
weeks. Neither can change the order of the nodes. docs/reports.md#risk has the measurements.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import expm1, log1p

from ...inventory.hosts import Inventory, Names
from ...model.incident import PastIncident
from ...settings import Settings
from ...store.database import Transaction
from . import failures, precursors
from .failures import Failure
from .precursors import Kind, Precursor

HALF_LIFE_DAYS = 7
_WEEK = 7
_FITTED_WEEKS, _FIT_ROUNDS = 26, 40
# Each default weighs as much as one failure in the fit, so the defaults matter only while the history is short.
_DEFAULT_BASE, _DEFAULT_SLOPE = 0.014, 0.1
# What each kind of precursor adds to the exponent. The weight is a judgement: the fault trace has no telemetry.
_PRECURSOR_WEIGHT = 0.05
_STALE_HISTORY_DAYS, _SHORT_HISTORY_DAYS = 30, 28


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
    history, fleet = failures.by_node(imported, from_runner, at, name_of), set(inventory.nodes if inventory else ())
    summaries: dict[str, dict[Kind, str]] = defaultdict(dict)
    for precursor in trends:
        summaries[name_of(precursor.node)].setdefault(precursor.kind, precursor.summary)
    nodes = {*fleet, *history, *summaries}
    model, lemons = fit(history, fleet), failures.find_lemons(history, len(nodes))

    def risk_of(node: str) -> Risk:
        past, its_trends = history.get(node, []), summaries.get(node, {})
        return Risk(
            node,
            score=model.chance(past, len(its_trends)),
            history_score=model.chance(past),
            down=bool(past) and failures.last_return(past) is None,
            lemon=node in lemons,
            in_inventory=node in fleet if inventory else None,
            trends=list(its_trends),
            reasons=[*([lemons[node]] if node in lemons else []), *failures.describe(past), *its_trends.values()],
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
