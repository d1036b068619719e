"""The fleet in the order of its chance of failing within a week."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import expm1

from ..history.names import Names
from ..history.records import Record
from ..settings import Settings
from ..site.inventory import Inventory
from ..store.books import Books
from . import failures, hazard, lemons, omens, reasons
from .omens import Kind, Omen

_STALE_DAYS, _FEW_DAYS = 30, 28


@dataclass(frozen=True, slots=True)
class Risk:
    node: str
    # The chance of at least one new failure within a week.
    score: float
    # The same without the trends, whose weight has not been measured.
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
    # Why the scores should be read with care.
    warnings: list[str]
    # Riskiest first.
    nodes: list[Risk]


def rank(
    books: Books, settings: Settings, inventory: Inventory | None, at: datetime, surveyed: Iterable[Omen] = ()
) -> Ranking:
    """From the database alone, unless the caller has asked Prometheus."""
    looks = books.faults.latest_looks(at - omens.LOOKS_COUNT_FOR, at)
    trends = [*surveyed, *(omen for look in looks for omen in omens.of_look(look))]
    ranking = rank_records(books.imported.all().values(), at, inventory, books.faults.known_at(at), trends)
    for risk in ranking.nodes:
        if risk.in_inventory is False:
            risk.reasons.append(f"not in the inventory's group {settings.group}")
    return ranking


def rank_records(
    imported: Iterable[Record],
    at: datetime,
    inventory: Inventory | None = None,
    own: Iterable[Record] = (),
    trends: Iterable[Omen] = (),
) -> Ranking:
    name_of = Names(inventory).__getitem__
    past, fleet = failures.by_node(imported, own, at, name_of), set(inventory.nodes if inventory else ())
    signs: dict[str, dict[Kind, str]] = defaultdict(dict)
    for omen in trends:
        signs[name_of(omen.node)].setdefault(omen.kind, omen.summary)
    nodes = {*fleet, *past, *signs}
    model, sour = hazard.fit(past, fleet), lemons.find(past, len(nodes))

    def risk_of(node: str) -> Risk:
        its, by_history = past.get(node, []), model.next_week(node)
        shown: Mapping[Kind, str] = signs.get(node, {})
        return Risk(
            node,
            score=-expm1(-by_history - omens.HAZARD * len(shown)),
            history_score=-expm1(-by_history),
            down=bool(its) and failures.back_since(its) is None,
            lemon=node in sour,
            in_inventory=node in fleet if inventory else None,
            trends=list(shown),
            reasons=[*([sour[node]] if node in sour else []), *reasons.of(its), *shown.values()],
        )

    ranked = sorted(map(risk_of, nodes), key=lambda it: (-it.score, it.node))
    latest = max((its[-1].start for its in past.values()), default=None)
    return Ranking(at, sum(map(len, past.values())), list(_warnings(at, latest, model.days)), ranked)


def _warnings(at: datetime, latest_failure: float | None, days_fitted: float) -> Iterator[str]:
    if latest_failure is None:
        yield f"no failure is on record before {at:%F %R} UTC; `import` brings in past incidents"
    elif latest_failure < -_STALE_DAYS:
        day = at + timedelta(days=latest_failure)
        yield f"the latest failure on record is of {day:%F}; if there were later ones, import them"
    elif days_fitted < _FEW_DAYS:
        # The count of days starts with a failure, such as all the old faults that a first look finds.
        yield f"the scores rest on less than {_FEW_DAYS} days of failures, and may be far too high; go by their order"
