"""Walks `risk` forward over the fault trace of stepfun-ai/InfiniteHBD-Trace (Apache-2.0), beside its rivals."""

import argparse
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache, partial
from itertools import pairwise
from math import inf
from pathlib import Path
from typing import Any

from benchmarks.fault_trace import DAY_0, SERVERS, read_trace
from benchmarks.measuring import print_table
from gpu_runbooks.history.records import Record
from gpu_runbooks.risk.ranking import Risk, rank_records
from gpu_runbooks.site.inventory import Inventory

TOP, DRAWS = 20, 10_000
DAYS, WEEKS, MIDDLE = range(60, 224), range(60, 224, 7), 144
BANDS = (0, 0.02, 0.04, 0.08, 0.16, 1)
BASELINE = "Count, half-life 30 days"

Trace = tuple[Record, ...]
# From a day to the nodes, riskiest first.
Method = Callable[[int], Sequence[str]]


def moment(day: float) -> datetime:
    return DAY_0 + timedelta(days=day)


def failing(trace: Trace, day: int) -> set[str]:
    start, end = moment(day), moment(day + 7)
    return {it.node for it in trace if start <= it.started_at < end}


def servers(trace: Trace) -> list[str]:
    """The trace names only those that fail at some time."""
    named = sorted({it.node for it in trace})
    return [*named, *(f"sound-{number}" for number in range(SERVERS - len(named)))]


def by_count(trace: Trace, half_life: float, day: int) -> list[str]:
    """Among equals, the node that failed first."""
    at, counts = moment(day), dict[str, float]()
    for it in trace:
        if it.started_at < at:
            counts[it.node] = counts.get(it.node, 0) + 0.5 ** ((at - it.started_at) / timedelta(days=1) / half_life)
    return sorted(counts, key=lambda node: -counts[node])


def shipped(trace: Trace, *, with_inventory: bool) -> Callable[[int], list[Risk]]:
    """It is handed the whole trace, as the command is."""
    inventory = Inventory(dict.fromkeys(servers(trace), ()), (), "gpu_nodes") if with_inventory else None
    return cache(lambda day: rank_records(trace, moment(day), inventory).nodes)


def hits(trace: Trace, method: Method, days: Sequence[int]) -> dict[int, int]:
    return {day: len(failing(trace, day) & set(method(day)[:TOP])) for day in days}


def gain(trace: Trace, found: Mapping[int, int], baseline: Mapping[int, int]) -> str:
    """In points, with a 95% interval from drawing whole weeks, the same ones for both methods."""
    weeks = [(found[day] - baseline[day], len(failing(trace, day))) for day in WEEKS]

    def points(some: Sequence[tuple[int, int]]) -> float:
        return 100 * sum(more for more, _ in some) / sum(failed for _, failed in some)

    chance = random.Random(0)
    drawn = sorted(points(chance.choices(weeks, k=len(weeks))) for _ in range(DRAWS))
    return f"{points(weeks):+.1f} ({drawn[DRAWS // 40]:+.1f} to {drawn[-DRAWS // 40]:+.1f})"


def share(trace: Trace, found: Mapping[int, int], days: Sequence[int]) -> str:
    caught = sum(found[day] for day in days)
    return f"{caught / sum(len(failing(trace, day)) for day in days):.1%} ({caught})"


def comparison(trace: Trace, methods: Mapping[str, Method], days: Sequence[int]) -> Iterator[dict[str, Any]]:
    found = {name: hits(trace, method, days) for name, method in methods.items()}
    for name, its in found.items():
        yield {
            "Method": name,
            "All weeks": share(trace, its, WEEKS),
            "Early half": share(trace, its, [day for day in WEEKS if day < MIDDLE]),
            "Late half": share(trace, its, [day for day in WEEKS if day >= MIDDLE]),
            "Gain in points": "-" if name == BASELINE else gain(trace, its, found[BASELINE]),
            **({"From every day": share(trace, its, DAYS).partition(" ")[0]} if days == DAYS else {}),
        }


def calibration(trace: Trace, ranked: Callable[[int], list[Risk]]) -> Iterator[dict[str, Any]]:
    kinds: dict[str, Callable[[Risk], bool]] = {
        **{f"Score {low:.0%} to {high:.0%}": partial(_is_between, low, high) for low, high in pairwise(BANDS)},
        "Down": lambda it: it.down,
        "Lemons": lambda it: it.lemon,
        "All": lambda it: True,
    }
    failed = {day: failing(trace, day) for day in WEEKS}
    for name, fits in kinds.items():
        cases = [(it.score, it.node in failed[day]) for day in WEEKS for it in ranked(day) if fits(it)]
        if cases:
            said, happened = (sum(column) / len(cases) for column in zip(*cases, strict=True))
            yield {"Nodes": name, "Node-weeks": len(cases), "Mean score": f"{said:.1%}", "Failed": f"{happened:.1%}"}


def _is_between(low: float, high: float, risk: Risk) -> bool:
    return low <= risk.score < high


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="the trace's JSON file")
    parser.add_argument("--trees", action="store_true", help="add gradient-boosted trees, which need scikit-learn")
    parser.add_argument("--daily", action="store_true", help="also start a week on every day")
    arguments = parser.parse_args()
    trace = tuple(read_trace(arguments.trace))
    alone, in_fleet = shipped(trace, with_inventory=False), shipped(trace, with_inventory=True)
    methods: dict[str, Method] = {
        "Count": partial(by_count, trace, inf),
        BASELINE: partial(by_count, trace, 30),
        "Count, half-life 7 days": partial(by_count, trace, 7),
        "`risk`": lambda day: [it.node for it in alone(day)],
        "`risk` with an inventory": lambda day: [it.node for it in in_fleet(day)],
    }
    if arguments.trees:
        from benchmarks.risk_trees import Trees

        methods["Gradient-boosted trees"] = Trees(trace, servers(trace)).rank
    total = sum(len(failing(trace, day)) for day in WEEKS)
    rows = list(comparison(trace, methods, DAYS if arguments.daily else WEEKS))
    print_table(f"Of the {total} nodes that failed in the next week, those in the top {TOP}", rows)
    print_table("Calibration, with an inventory", list(calibration(trace, in_fleet)))
    print_table("Calibration, without one", list(calibration(trace, alone)))
    new = sum(len(failing(trace, day) - {it.node for it in alone(day)}) for day in WEEKS)
    print(f"Failed for the first time: {new} of {total}")


if __name__ == "__main__":
    main()
