"""`import` and `report` on a real fleet's faults, against sums that share no code with them."""

import json
import statistics
import sys
from collections import Counter

import pytest

from tests.support.commands import FAULT_TRACE, ROOT, execute, shared_data
from tests.support.in_process import invoke


def hours_of_repairs(events):
    """The nth end of a kind of fault on a node belongs to its nth start."""
    times = {}
    for event in events:
        kind = times.setdefault((event["node_id"], *event["fault_type"].values()), {"fault_start": [], "fault_end": []})
        kind[event["event_type"]].append(event["event_time"] * 24)
    return [end - start for it in times.values() for start, end in zip(*it.values(), strict=False)]


def outages(events, last_day):
    """How often a node went from no open fault to one, and the days that nodes spent with any."""
    open_faults, count, days = Counter(), 0, 0
    for event, following in zip(events, [*events[1:], {"event_time": last_day}], strict=True):
        begins = event["event_type"] == "fault_start"
        count += begins and not open_faults[event["node_id"]]
        open_faults[event["node_id"]] += 1 if begins else -1
        days += len(+open_faults) * (following["event_time"] - event["event_time"])
    return count, days


def test_the_traces_mttr_and_losses_agree_with_a_separate_calculation():
    events = json.loads(shared_data(FAULT_TRACE).read_text())
    converted = execute(
        sys.executable, "-m", "benchmarks.guard_defaults", shared_data(FAULT_TRACE), "--csv", cwd=ROOT
    ).stdout
    assert invoke("import", "-", stdin=converted).exit_code == 0
    report = json.loads(invoke("report", "--json", "--nodes", "400").stdout)

    hours, starts = hours_of_repairs(events), sum(it["event_type"] == "fault_start" for it in events)
    assert (report["incidents"], report["resolved"], report["open"]) == (starts, len(hours), starts - len(hours))
    p90 = statistics.quantiles(hours, n=10, method="inclusive")[-1]
    expected = {"mean": statistics.mean(hours), "median": statistics.median(hours), "p90": p90}
    # The conversion rounds to seconds.
    assert report["mttr_hours"] == pytest.approx(expected, abs=1 / 3600)
    failures, days_out = outages(events, last_day=230)
    assert report["reliability"]["failures"] == failures
    assert report["lost"]["gpu_hours"] == pytest.approx(days_out * 24 * 8, abs=0.5)
