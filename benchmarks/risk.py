"""Backtests the ranking and calibration of `risk` on the fault trace of stepfun-ai/InfiniteHBD-Trace (Apache-2.0).

On each day, every server is scored from the past alone and compared with its next seven days.
"""

import argparse
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from itertools import pairwise
from math import log
from pathlib import Path
from statistics import fmean

from benchmarks.fault_trace import DAY_0, SERVERS, read_trace
from benchmarks.measuring import print_table
from gpu_runbooks.analytics.risk.ranking import by_node, fit, rank_records
from gpu_runbooks.inventory.hosts import Inventory
from gpu_runbooks.model.incident import PastIncident

TOP = 20
# The days on which a week starts. The last tuning week ends as the first test week starts.
PARTS = {"tuning": range(60, 138), "test": range(144, 224)}
BANDS = (0, 0.03, 0.06, 0.12, 1)

Trace = Sequence[PastIncident]
# Maps a day to each server's chance of failing in the week from that day.
Method = Callable[[int], Mapping[str, float]]
# For each day, each server's score and whether the server failed, riskiest first.
Outcomes = list[list[tuple[float, bool]]]


def moment(day: float) -> datetime:
    return DAY_0 + timedelta(days=day)


def failing(trace: Trace, start: float, end: float) -> set[str]:
    since, until = moment(start), moment(end)
    return {it.node for it in trace if since <= it.started_at < until}


def servers(trace: Trace) -> list[str]:
    """Pad the list to the fleet's size, because the trace names only servers that fail at some time."""
    named = sorted({it.node for it in trace})
    return [*named, *(f"healthy-{number}" for number in range(SERVERS - len(named)))]


def shipped(trace: Trace, day: int) -> dict[str, float]:
    inventory = Inventory(dict.fromkeys(servers(trace), ()), (), "gpu_nodes")
    return {it.node: it.score for it in rank_records(trace, moment(day), inventory).nodes}


def with_half_life(trace: Trace, half_life: float, day: int) -> dict[str, float]:
    history, fleet = by_node(trace, (), moment(day), str), servers(trace)
    model = fit(history, set(fleet), half_life)
    return {node: model.chance(history.get(node, ())) for node in fleet}


def fleet_average(trace: Trace, day: int) -> dict[str, float]:
    """Give every server the share of servers that failed in an average past week."""
    chance = fmean(len(failing(trace, end - 7, end)) / SERVERS for end in range(day, 6, -7))
    return dict.fromkeys(servers(trace), chance)


def backtest(trace: Trace, method: Method, days: Sequence[int]) -> Outcomes:
    outcomes = []
    for day in days:
        scores, failed = method(day), failing(trace, day, day + 7)
        outcomes.append([(scores[node], node in failed) for node in sorted(scores, key=lambda node: -scores[node])])
    return outcomes


def recall(outcomes: Outcomes) -> float:
    """Return the share of failing servers that ranked in the top. Servers tied at the cut-off share its places."""
    found = 0.0
    for day in outcomes:
        cut_off = day[TOP - 1][0]
        above = [failed for score, failed in day if score > cut_off]
        found += sum(above) + (TOP - len(above)) * fmean(failed for score, failed in day if score == cut_off)
    return found / sum(failed for day in outcomes for _, failed in day)


def log_loss(outcomes: Outcomes) -> float:
    return -fmean(log(score if failed else 1 - score) for day in outcomes for score, failed in day)


def calibration(parts: Mapping[str, Outcomes]) -> Iterator[dict[str, str]]:
    for low, high in pairwise(BANDS):
        row = {"Score": f"{low:.0%} to {high:.0%}"}
        for part, outcomes in parts.items():
            cases = [case for day in outcomes for case in day if low <= case[0] < high]
            predicted, failed = map(fmean, zip(*cases, strict=True)) if cases else (0, 0)
            row[f"Predicted, {part}"] = f"{predicted:.1%}"
            row[f"Failed, {part}"] = f"{failed:.1%} of {len(cases) / 7:.0f}"
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="the trace's JSON file")
    trace = read_trace(parser.parse_args().trace)
    methods: dict[str, Method] = {
        "`risk`": partial(shipped, trace),
        **{f"Half-life {days} days": partial(with_half_life, trace, days) for days in (14, 30)},
        "Fleet average": partial(fleet_average, trace),
    }
    results = {
        name: {part: backtest(trace, method, days) for part, days in PARTS.items()} for name, method in methods.items()
    }
    rows = [
        {
            "Method": name,
            **{f"Recall, {part}": f"{recall(outcomes):.1%}" for part, outcomes in parts.items()},
            **{f"Log loss, {part}": f"{log_loss(outcomes):.4f}" for part, outcomes in parts.items()},
        }
        for name, parts in results.items()
    ]
    print_table(f"Recall is the share of the next week's failing servers that were in the top {TOP}", rows)
    print_table("Calibration of `risk`, with the number of node-weeks", list(calibration(results["`risk`"])))
    for part, days in PARTS.items():
        total = sum(len(failing(trace, day, day + 7)) for day in days)
        new = sum(len(failing(trace, day, day + 7) - failing(trace, 0, day)) for day in days)
        print(f"{part}: {total / 7:.0f} failing node-weeks, {new / total:.0%} of them with no earlier failure")


if __name__ == "__main__":
    main()
