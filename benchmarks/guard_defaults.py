"""The figures behind the fleet guards' defaults, from the fault trace of stepfun-ai/InfiniteHBD-Trace (Apache-2.0)."""

import argparse
import csv
import random
import statistics
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from benchmarks.fault_trace import DAY_0, SERVERS, read_trace
from benchmarks.measuring import print_table
from gpu_runbooks.analytics.replay import Fleet, Replayed, Timing, replay
from gpu_runbooks.model.incident import PastIncident
from gpu_runbooks.settings.sections import FleetLimits, RackLimits, nodes_in

# The defaults were chosen on the days before this one.
MIDDLE = DAY_0 + timedelta(days=115)
# A mass event is more than 1% of the servers failing within five minutes.
MASS_NODES, MASS_SPAN = 5, timedelta(minutes=5)
DRAWS = 200
SWEEP = {
    "in_repair": ("2", "0.75%", "1%", "2%"),
    "out_of_service": ("5%", "7.5%", "10%", "15%"),
    "breaker": ("0.75%", "1%", "1.25%", "1.5%", "2%", "3%"),
    "breaker_window": (60, 300, 900, 3600),
    "same_fault_window": (3600, 21600, 43200),
    "investigations": (2, 4, 8),
}
# Minutes between one node and the next.
PACES = (4, 30, 120, 480)


def mass_events(records: Sequence[PastIncident]) -> list[datetime]:
    """When each began. They are found without the replay, so that they can judge it."""
    starts: list[datetime] = []
    for first in records:
        nodes = {it.node for it in records if first.started_at <= it.started_at <= first.started_at + MASS_SPAN}
        if len(nodes) >= MASS_NODES and not (starts and first.started_at <= starts[-1] + MASS_SPAN):
            starts.append(first.started_at)
    return starts


def run(records: Sequence[PastIncident], limits: FleetLimits, nodes: int = SERVERS, **timing: int) -> Replayed:
    return replay(records, Fleet(nodes, limits, {}, RackLimits()), Timing(**timing))


def judge(replayed: Replayed, events: Sequence[datetime], is_second_half: bool) -> dict[str, int]:
    """One half of a whole replay, so that the second starts with the nodes that the first left out of service."""

    def in_half(time: float) -> bool:
        return (time >= MIDDLE.timestamp()) == is_second_half

    starts = [it.timestamp() for it in events if in_half(it.timestamp())]
    trips = [it.at for it in replayed.trips if in_half(it.at)]
    # Looks take time, so a trip comes a little after its cause.
    caught = [(start, at) for start in starts for at in trips if 0 <= at - start <= 2 * MASS_SPAN.total_seconds()]
    bad_days = {it.timestamp() // 86400 for it in events}
    ordinary = [it for it in replayed.incidents if in_half(it.reported_at) and it.reported_at // 86400 not in bad_days]
    return {
        "ordinary": len(ordinary),
        "waited": sum(bool(it.waits) for it in ordinary),
        "mass events": len(starts),
        "caught": len({start for start, _ in caught}),
        "other trips": len(trips) - len({at for _, at in caught}),
    }


def sweep(records: Sequence[PastIncident], halves: Sequence[bool]) -> Iterator[dict[str, Any]]:
    events = mass_events(records)
    trials = [{}, *({name: value} for name, values in SWEEP.items() for value in values)]
    for trial in trials:
        replayed = run(records, FleetLimits(**trial))
        row = {"Setting": ", ".join(f"{name}: {value}" for name, value in trial.items()) or "the defaults"}
        for is_second in halves:
            said = "{waited} of {ordinary}, {caught} of {mass events}, {other trips}"
            row["Second half" if is_second else "First half"] = said.format_map(judge(replayed, events, is_second))
        yield row


def small_fleets(records: Sequence[PastIncident], nodes: int, limits: FleetLimits) -> dict[str, Any]:
    """Seeded draws from all the servers, those that never failed among them."""
    failed = sorted({it.node for it in records})
    servers, chance = [*failed, *map(str, range(SERVERS - len(failed)))], random.Random(nodes)
    draws = (set(chance.sample(servers, nodes)) for _ in range(DRAWS))
    replays = [run([it for it in records if it.node in drawn], limits, nodes) for drawn in draws]
    incidents = [incident for it in replays for incident in it.incidents]
    waits = [it.waited for it in incidents if it.waits]
    return {
        "Nodes": nodes,
        "May be out": nodes_in(limits.out_of_service, nodes),
        "Fleets that never wait": f"{sum(not any(one.waits for one in it.incidents) for it in replays) / DRAWS:.0%}",
        "Incidents that wait": f"{len(waits) / len(incidents):.1%}",
        "Median wait": f"{statistics.median(waits or [0]) / 3600:.1f} h",
        "Fleets with a trip": sum(bool(it.trips) for it in replays),
    }


def slow_spread(nodes: int, fault: str | None) -> dict[str, Any]:
    """How many nodes go ahead before the first trip, when one after another fails and is back in 20 minutes."""
    row: dict[str, Any] = {"Nodes": nodes, "Fault": "the same" if fault else "any"}
    for minutes in PACES:
        starts = (DAY_0 + number * timedelta(minutes=minutes) for number in range(min(nodes, 2000)))
        records = [PastIncident(str(node), at, at + timedelta(minutes=20), fault) for node, at in enumerate(starts)]
        trips = run(records, FleetLimits(), nodes).trips
        row[f"Every {minutes} min"] = trips[0].went_ahead if trips else "all"
    return row


def overall(name: str, replayed: Replayed) -> dict[str, Any]:
    return {
        "Replay": name,
        "Incidents": len(replayed.incidents),
        "Waited": sum(bool(it.waits) for it in replayed.incidents),
        "Trips": len(replayed.trips),
        "Peak in repair": replayed.fleet.peak_in_repair,
        "Peak out": replayed.fleet.peak_out_of_service,
    }


def variations(records: Sequence[PastIncident]) -> Iterator[dict[str, Any]]:
    defaults, unlimited = FleetLimits(), dict.fromkeys(("in_repair", "out_of_service", "breaker"), "100%")
    yield overall("The defaults", run(records, defaults))
    yield overall("No limits", run(records, FleetLimits(**unlimited, investigations=SERVERS)))
    yield overall("GPU faults alone", run([it for it in records if str(it.fault).startswith("GPU:")], defaults))
    yield overall("Repairs of 60 minutes", run(records, defaults, repair=3600))
    yield overall("A reset after 8 hours", run(records, defaults, reset=8 * 3600))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="the trace's JSON file")
    parser.add_argument("--csv", action="store_true", help="only convert it, for `gpu-runbooks replay`")
    arguments = parser.parse_args()
    records = read_trace(arguments.trace)
    if arguments.csv:
        rows = ((it.node, it.started_at, it.resolved_at, it.fault) for it in records)
        csv.writer(sys.stdout).writerows([("node", "started_at", "resolved_at", "fault"), *rows])
        return
    print_table(
        "Ordinary days' incidents that waited, mass events caught, other trips", list(sweep(records, (False, True)))
    )
    print_table("The whole trace", list(variations(records)))
    sweeps = [(16, "Xid 79"), (400, "Xid 79"), (400, None), (2000, "Xid 79"), (10_000, "Xid 79")]
    print_table("Nodes that go ahead when a fault sweeps the fleet", [slow_spread(*it) for it in sweeps])
    print_table(f"{DRAWS} random fleets of each size", [small_fleets(records, it, FleetLimits()) for it in (16, 64)])


if __name__ == "__main__":
    main()
