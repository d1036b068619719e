"""The ranking against a real fleet's faults, and the manual's figures."""

import json
import sys
from functools import partial
from math import inf

from typer.testing import CliRunner

from benchmarks import guard_defaults, risk
from benchmarks.fault_trace import read_trace
from gpu_runbooks.cli.app import app
from tests.support.commands import ROOT, shared_data

TRACE = "fault-trace/fault_trace_days_0_230.json"


def printed(capsys, monkeypatch, benchmark, *options):
    monkeypatch.setattr(sys, "argv", ["benchmark", str(shared_data(TRACE)), *options])
    benchmark.main()
    return capsys.readouterr().out


def test_it_beats_both_baselines_in_each_half():
    trace = tuple(read_trace(shared_data(TRACE)))
    ranked = risk.shipped(trace, with_inventory=False)
    methods = [*(partial(risk.by_count, trace, it) for it in (inf, 30)), lambda day: [it.node for it in ranked(day)]]
    plain, fading, ours = (list(risk.hits(trace, it, risk.WEEKS).values()) for it in methods)
    assert (sum(plain), sum(fading), sum(len(risk.failing(trace, day)) for day in risk.WEEKS)) == (26, 42, 253)
    for half in (slice(12), slice(12, None)):
        assert sum(ours[half]) > max(sum(plain[half]), sum(fading[half]))


def test_the_manuals_tables_are_the_benchmarks(capsys, monkeypatch):
    """But for the trees and the last column of the first table, which take long."""
    figures = (ROOT / "docs/risk.md").read_text().partition("## How well it works")[2]
    rows = [line for line in figures.splitlines() if line.startswith("| ") and "trees" not in line]
    measured = [line for line in printed(capsys, monkeypatch, risk).splitlines() if line.startswith("| ")]
    assert len(rows) > 10
    assert [row for row in rows if not row.startswith(tuple(measured))] == []


def test_import_and_the_command_rank_as_the_benchmark_does(capsys, monkeypatch):
    CliRunner().invoke(app, ["import", "-"], input=printed(capsys, monkeypatch, guard_defaults, "--csv"))
    done = CliRunner().invoke(app, ["risk", "--json", "--at", risk.moment(200).isoformat()])
    ranked = risk.shipped(tuple(read_trace(shared_data(TRACE))), with_inventory=False)
    assert [it["node"] for it in json.loads(done.stdout)["nodes"]] == [it.node for it in ranked(200)]
