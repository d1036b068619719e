"""The report's sums, on imported incidents whose figures can be worked out by hand."""

import math
from datetime import UTC, datetime, timedelta
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_runbooks import documents
from gpu_runbooks.analytics.report import layout, metrics
from gpu_runbooks.analytics.report.metrics import losses_of
from gpu_runbooks.analytics.report.sources import Outcome, Record, StoppedJob, StoredIncidents
from gpu_runbooks.analytics.report.summary import summarise
from gpu_runbooks.analytics.times import Span, Window
from gpu_runbooks.errors import BadInput
from gpu_runbooks.model.incident import PastIncident
from gpu_runbooks.settings import Settings

MONDAY = datetime(2024, 7, 1, tzinfo=UTC)
JOB = {"job_gpus": 16384, "failure_rate": 6.5, "restart_time": "5m", "checkpoint_write_time": 10}
MODEL = {"flops_per_token": 2.4e12, "tokens_per_second": 2.56e6, "peak_flops": 1e15}


def at(hours):
    return None if hours is None else MONDAY + timedelta(hours=hours)


def row(node, start, end, fault=None):
    return PastIncident(node, at(start), at(end), fault)


def figures(*rows, since=None, until=None, now=10_000, **site):
    stored = StoredIncidents(Window(at(since), at(until)), at(now).timestamp(), [], rows, has_runner=False)
    return summarise(stored, documents.validate(Settings, {"report": site}), None).document


def test_five_incidents_a_day_of_47_minutes_on_64_gpus():
    rows = [row(f"n{n}", 24 * day + 4 * n + 1, 24 * day + 4 * n + 1 + 47 / 60) for day in range(30) for n in range(5)]
    lost = figures(*rows, blast_gpus=64, price=2)["lost"]
    assert round(lost["gpu_hours_per_day"], 1) == 250.7
    assert (lost["node_gpu_hours"], lost["blast_gpu_hours"], lost["cost"]) == (940, 6580, 15040)


def test_an_open_incident_is_in_no_mttr_and_costs_until_the_history_ends():
    found = figures(*(row(f"n{n}", 0, n) for n in (1, 2, 3, 10)), row("held", 4, None, "fan"))
    assert (found["incidents"], found["resolved"], found["open"]) == (5, 4, 1)
    assert found["mttr_hours"] == {"mean": 4, "median": 2.5, "p90": 7.9}
    assert found["by_fault"][0]["mttr_hours"] == {"mean": None, "median": None, "p90": None}
    assert (found["oldest_open"][0]["open_for_hours"], found["lost"]["open_gpu_hours"]) == (20, 160)


def test_what_imported_incidents_cannot_say_is_null_and_names_its_setting():
    found = figures(row("a", 0, 1))
    assert found["lost"]["blast_gpu_hours"] is found["lost"]["cost"] is found["no_person"]["share"] is None
    assert {(it["hours"]["mean"], it["share"]) for it in found["by_phase"]} == {(None, None)}
    assert found["missing"]["lost.cost"] == "set report.price"
    assert found["missing"]["lost.blast_gpu_hours"].endswith("set report.blast_gpus")
    assert (
        found["missing"]["job.best_checkpoint_interval_seconds"] == "set report.job_gpus, report.checkpoint_write_time"
    )
    assert figures(row("a", 0, 1), job_gpus=8)["missing"]["job.mttf_hours"] == "set report.nodes, or inventory"


def test_an_incident_belongs_to_the_window_of_its_start_and_its_loss_is_cut_at_the_edges():
    rows = row("before", 20, 26), row("first", 24, 25), row("last", 47, 60), row("after", 48, 49), row("old", 0, None)
    found = figures(*rows, since=24, until=48)
    assert (found["incidents"], found["open"], found["open_from_before"], found["mttr_hours"]["mean"]) == (2, 0, 1, 7)
    assert found["lost"]["gpu_hours"] == 8 * (2 + 1 + 1 + 24)
    parts = [figures(*rows, until=24), found, figures(*rows, since=48, now=72)]
    whole = figures(*rows, now=72)
    assert sum(it["incidents"] for it in parts) == whole["incidents"]
    assert [it["lost"]["gpu_hours"] for it in parts] == [it["gpu_hours_lost"] for it in whole["by_period"]]


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 200), st.none() | st.integers(0, 90)), min_size=1),
    st.lists(st.integers(1, 399), unique=True, max_size=3),
)
def test_periods_agree_with_each_other_and_with_a_sum_by_hand(incidents, cuts):
    rows = [row(node, start, None if length is None else start + length) for node, start, length in incidents]
    out = {(node, hour) for node, start, n in incidents for hour in range(start, 400 if n is None else start + n)}
    for since, until in combinations([None, *sorted(cuts), None], 2):
        found = figures(*rows, since=since, until=until, now=400)
        hours = range(since or 0, until or 400)
        assert found["lost"]["gpu_hours"] == 8 * sum(hour in hours for _, hour in out)
        assert found["incidents"] == sum(start in hours for _, start, _ in incidents)


def test_an_open_row_of_an_old_sheet_costs_nothing_after_its_end():
    whole, lately = (figures(row("a", 0, None), since=it) for it in (None, 9000))
    assert (whole["lost"]["gpu_hours"], lately["lost"]["gpu_hours"]) == (8 * 24, 0)
    assert "lose nothing after that" in lately["warnings"][0]


def test_the_mttf_of_a_node_and_of_the_fleet_need_no_settings():
    rows = row("a", 0, 4), row("a", 10, 12), row("b", 20, 22)
    found = [figures(*rows, **site)["reliability"] for site in ({}, {"nodes": 10})]
    assert [(round(it["node_mttf_hours"], 2), it["fleet_mttf_hours"]) for it in found] == [(13.33, 8), (77.33, 8)]


def test_a_fault_is_one_cause_in_any_case_and_the_commonest_is_always_shown():
    rows = [row(f"x{n}", 0, 0.1, it) for n, it in enumerate(("Xid 79", "xid  79", "Xid 79"))]
    found = figures(*rows, *(row(f"n{n}", 0, 9, f"rare {n}") for n in range(20)))
    assert layout.tables(found, 5)["by_fault"].rows[-1][:2] == ("Xid 79", "3")


@pytest.mark.parametrize(("name", "since"), [("last", "2026-10-01"), ("this", "2027-01-01"), ("2026q3", "2026-07-01")])
def test_a_quarter_can_be_named(name, since):
    now = datetime(2027, 2, 3, tzinfo=UTC)
    window = Window.of_quarter(name, now)
    assert (f"{window.since:%F}", window.until.day, (window.until - window.since).days in (90, 92)) == (since, 1, True)
    with pytest.raises(BadInput, match="a quarter that has begun"):
        Window.of_quarter("2027Q2", now)


@pytest.mark.parametrize(
    ("how", "days"), [({}, 2), ({"now": 36}, 1.5), ({"now": 72, "until": 999}, 3), ({"now": -9}, 2)]
)
def test_the_window_ends_with_the_history_and_never_counts_days_yet_to_come(how, days):
    found = figures(row("a", 5, 6), row("b", 29, 30), **how)
    assert (found["incidents"], found["window"]["days"]) == (2, days)


def test_a_date_in_the_future_is_warned_of_and_ages_no_open_incident():
    rows = row("a", 0, None), row("b", 500, 501)
    found = figures(*rows, now=30)
    assert "in the future" in found["warnings"][0]
    assert found["oldest_open"][0]["open_for_hours"] == 30
    assert figures(*rows, now=30, until=30)["warnings"] == figures(*rows, now=600)["warnings"] == []


def test_overlapping_incidents_on_a_node_are_one_failure_and_are_charged_once():
    found = figures(row("a", 0, 12, "x"), row("A", 6, 24, "y"), row("a", 7, 8, "z"), nodes=11)
    assert {it["name"]: it["gpu_hours_lost"] for it in found["by_fault"]} == {"x": 96, "y": 96, "z": 0}
    expected = {"nodes": 11, "node_days": 10, "failures": 1, "failures_per_1000_node_days": 100}
    assert found["reliability"] == expected | {"nodes_counted": 11, "node_mttf_hours": 240, "fleet_mttf_hours": 24}


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12), st.integers(0, 6), st.none() | st.integers(0, 6))))
def test_losses_equal_a_count_of_idle_gpus_hour_by_hour(incidents):
    """Nodes 0 and 1 share one job, 2 and 3 another, and each job has a third node that never fails."""
    cases, idle = [], set()
    for node, start, length, stop in incidents:
        job, stop = node // 2, min(stop or 0, length)
        jobs = [StoppedJob((str(job),), 24, 8, start * 3600, (start + stop) * 3600)]
        cases.append(Record(str(node), None, Outcome.RESOLVED, start * 3600, (start + length) * 3600, 8, jobs=jobs))
        idle |= {(node, hour) for hour in range(start, start + length)}
        idle |= {(it, hour) for it in (2 * job, 2 * job + 1, 10 + job) for hour in range(start, start + stop)}
    losses = losses_of(cases, Span(2 * 3600, 14 * 3600))
    assert sum(it.gpu_hours for it in losses) == 8 * sum(2 <= hour < 14 for _, hour in idle)
    assert all(sum(it.gpu_hours for it in losses if it.record is case) >= 0 for case in cases)


def test_recurrence_follows_each_repair_for_its_whole_window():
    early = row("same", 0, 1, "x"), row("other", 0, 1, "x"), row("late", 0, 1, "x"), row("sound", 0, 1, "x")
    again = row("same", 25, None, "x"), row("other", 2, None, "y"), row("late", 25.1, None, "x")
    found = figures(*early, *again, row("new", 90, 91), row("new", 92, 93), recurrence_window="1d")["recurrence"]
    assert [found[it] for it in ("repairs", "recurred", "same_fault", "too_recent", "share")] == [6, 3, 1, 2, 0.5]
    assert figures(*early, *again, recurrence_window="1d", until=2)["recurrence"]["share"] == 0.5


@pytest.mark.parametrize(
    ("site", "began", "is_office"),
    [
        ({}, "2024-07-01T09:00Z", True),
        ({}, "2024-07-01T17:00Z", False),
        ({}, "2024-07-06T12:00Z", False),
        ({"time_zone": "Europe/Berlin"}, "2024-07-01T07:00Z", True),
        ({"time_zone": "Europe/Berlin"}, "2024-01-01T07:00Z", False),
        ({"time_zone": "Pacific/Auckland"}, "2024-06-30T22:00Z", True),
        ({"office_days": "Sun, Mon"}, "2024-06-30T12:00Z", True),
        ({"office_hours": "22:00-06:00"}, "2024-07-06T05:59Z", True),
        ({"office_hours": "22:00-06:00"}, "2024-07-01T05:59Z", False),
        ({"office_hours": "0:00-24:00"}, "2024-07-05T23:59Z", True),
    ],
)
def test_office_hours_go_by_the_sites_wall_clock(site, began, is_office):
    office, after = figures(PastIncident("a", datetime.fromisoformat(began)), **site)["by_hours"]
    assert (office["incidents"], after["incidents"]) == (is_office, not is_office)


@pytest.mark.parametrize(("gpus", "hours"), [(16384, 1.8), (131072, 0.23)])
def test_the_papers_mttf_at_its_failure_rate(gpus, hours):
    assert figures(job_gpus=gpus, failure_rate=6.5)["job"]["mttf_hours"] == pytest.approx(hours, abs=0.005)


def test_goodput_mfu_and_their_cost():
    job = figures(**JOB, **MODEL, checkpoint_interval="30m", price=3)["job"]
    a_day = 2048 * 0.0065
    ettr = (1 - a_day * (5 + 15) / 1440) / (1 + 10 / 1800)
    assert (job["nodes"], job["mfu"]) == (2048, 0.375)
    assert job["ettr"] == pytest.approx(ettr, abs=1e-6)
    assert job["best_checkpoint_interval_seconds"] == pytest.approx(math.sqrt(2 * 10 * 86400 / a_day))
    assert job["cost_per_productive_gpu_hour"] == pytest.approx(3 / ettr)
    assert job["cost_per_useful_gpu_hour"] == pytest.approx(3 / ettr / 0.375)
    searched = max(metrics.ettr(86400 / a_day, 300, interval, 10) for interval in range(1, 3600))
    assert job["best_ettr"] == pytest.approx(searched, abs=1e-4)


def test_a_job_takes_the_measured_rate_and_whole_nodes():
    job = figures(row("a", 0, 24), nodes=11, job_gpus=9)["job"]
    assert (job["nodes"], job["mttf_hours"]) == (2, 120)


def test_figures_past_their_formulas_range_are_null_or_warned_of():
    found = figures(**JOB, **MODEL | {"peak_flops": 989}, checkpoint_interval="4h")
    assert found["job"]["ettr"] is found["job"]["mfu"] is None
    assert "fails too often" in found["missing"]["job.ettr"]
    assert "such as 989e12" in found["missing"]["job.mfu"]
    assert "rough" in figures(**JOB, checkpoint_interval="1h")["warnings"][0]
    assert "Check report.nodes" in figures(row("a", 0, 1), row("b", 0, 1), nodes=1)["warnings"][0]
