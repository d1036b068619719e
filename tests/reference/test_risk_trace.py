"""The ranking against a real fleet's faults, and the manual's figures."""

import json
import sys
from collections import Counter
from datetime import timedelta

from benchmarks import guard_defaults, risk
from benchmarks.fault_trace import read_trace
from tests.support.commands import FAULT_TRACE, ROOT, shared_data
from tests.support.in_process import invoke


def printed(capsys, monkeypatch, benchmark, *options):
    monkeypatch.setattr(sys, "argv", ["benchmark", str(shared_data(FAULT_TRACE)), *options])
    benchmark.main()
    return capsys.readouterr().out


def test_the_manuals_tables_are_the_benchmarks(capsys, monkeypatch):
    figures = (ROOT / "docs/reports.md").read_text().partition("# What history can predict")[2].partition("\n## ")[0]
    rows = [line for line in figures.splitlines() if line.startswith("| ")]
    assert rows == [line for line in printed(capsys, monkeypatch, risk).splitlines() if line.startswith("| ")]


def test_import_and_the_command_rank_by_a_decayed_count(capsys, monkeypatch):
    at, counts = risk.moment(200), Counter()
    for node, start in {(it.node, it.started_at) for it in read_trace(shared_data(FAULT_TRACE)) if it.started_at < at}:
        counts[node] += 0.5 ** ((at - start) / timedelta(days=7))
    invoke("import", "-", stdin=printed(capsys, monkeypatch, guard_defaults, "--csv"))
    done = invoke("risk", "--json", "--top", "20", "--at", at.isoformat())
    assert [counts[it["node"]] for it in json.loads(done.stdout)["nodes"]] == sorted(counts.values())[::-1][:20]
