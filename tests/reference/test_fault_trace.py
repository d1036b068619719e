"""The guards' defaults against a real fleet's faults, and the manual's figures."""

import json
import sys

from benchmarks import guard_defaults
from benchmarks.fault_trace import read_trace
from gpu_runbooks.settings.sections import FleetLimits
from tests.support.commands import FAULT_TRACE, ROOT, execute, shared_data
from tests.support.in_process import invoke


def benchmark(*arguments):
    done = execute(sys.executable, "-m", "benchmarks.guard_defaults", shared_data(FAULT_TRACE), *arguments, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_ordinary_days_never_wait_and_every_mass_event_trips_the_breaker():
    records = read_trace(shared_data(FAULT_TRACE))
    replayed, events = guard_defaults.run(records, FleetLimits()), guard_defaults.mass_events(records)
    assert [guard_defaults.judge(replayed, events, is_second_half) for is_second_half in (False, True)] == [
        {"ordinary": 173, "waited": 0, "mass events": 3, "caught": 3, "other trips": 0},
        {"ordinary": 147, "waited": 0, "mass events": 2, "caught": 2, "other trips": 0},
    ]


def test_the_manuals_tables_are_the_benchmarks():
    figures = (ROOT / "docs/reports.md").read_text().partition("### The figures")[2]
    rows = {line for line in figures.splitlines() if line.startswith("|")}
    assert len(rows) > 10
    assert rows - set(benchmark().splitlines()) == set()


def test_the_command_on_the_converted_trace():
    done = invoke("replay", "-", "--nodes", "400", "--json", stdin=benchmark("--csv"))
    document = json.loads(done.stdout)
    assert (document["rows"], document["incidents"], document["waited"]) == (370, 368, 39)
    assert [(it["nodes"], it["went_ahead"]) for it in document["trips"]] == [(5, 0), (6, 2), (7, 1), (14, 0), (9, 0)]
