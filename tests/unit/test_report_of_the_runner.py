"""The report on incidents that the real engine has stored."""

import time
from datetime import timedelta
from types import SimpleNamespace

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Job
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from gpu_runbooks.analytics.report.render import as_html
from gpu_runbooks.analytics.report.sources import StoredIncidents
from gpu_runbooks.analytics.report.summary import summarise
from gpu_runbooks.analytics.times import Window
from gpu_runbooks.engine import inspection
from gpu_runbooks.model.approval import ApprovalStatus
from gpu_runbooks.model.incident import PastIncident
from gpu_runbooks.model.telemetry import History
from tests.support.fleet import REBOOT, RESET, ends

HOUR = 3600
TRAINING = Job("job 7 (ana, 8 nodes)", "7", "ana", 8, 64, "n[1-8]", "7")


def report_of(fleet, since=None):
    with fleet.store.reading() as tx:
        return summarise(StoredIncidents.read(tx, Window(since)), fleet.settings, fleet.inventory).document


def minutes_by_phase(fleet):
    minutes = {it["name"]: round((it["hours"]["mean"] or 0) * 60) for it in report_of(fleet)["by_phase"]}
    return {phase: length for phase, length in minutes.items() if length}


def outcomes(fleet):
    found = report_of(fleet)
    kinds = ("resolved", "open", "cancelled", "observed", "false_alarms", "joined")
    return {kind: found[kind] for kind in kinds if found[kind]}


def wait(fleet, **length):
    fleet.now += timedelta(**length)


def look_for_returns(fleet):
    inspection.resync_all(fleet.store, fleet.settings, fleet.inventory, fleet)


def test_the_report_puts_each_minute_in_one_phase(make_fleet, monkeypatch):
    fleet = make_fleet(service={"takeover_after": HOUR})
    skipped = []

    def begin_next_step(node, finished):
        skipped.append({"drain": 7 * 60, "act": 4 * 60}.get(finished, 0))
        wait(fleet, seconds=skipped[-1])

    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + sum(skipped))
    monkeypatch.setattr("gpu_runbooks.engine.execution.time", clock)
    fleet.during = begin_next_step
    fleet.fail("n1", needs=REBOOT, jobs=[TRAINING])
    fleet.report("n1", started_at=fleet.now - timedelta(minutes=3))
    fleet.work(after=60)
    wait(fleet, minutes=20)
    fleet.control.answer(1, ApprovalStatus.GRANTED)
    fleet.work()
    fleet.nodes["n1"].jobs = []
    fleet.work(after=2 * HOUR)
    expected = {"detection": 3, "waiting": 1, "approval": 20, "drain": 120, "remediation": 7, "validation": 4}
    assert minutes_by_phase(fleet) == expected
    found = report_of(fleet)
    assert found["mttr_hours"]["mean"] * 60 == pytest.approx(sum(expected.values()))
    assert found["lost"]["blast_gpu_hours"] == 0, "the job ran on to its end"


def test_the_report_of_five_hung_jobs_a_day_for_47_minutes_on_64_gpus(make_fleet):
    fleet = make_fleet(needs_approval=[])
    midnight = fleet.now = fleet.now.replace(hour=0)
    for node in ("n1", "n2", "n3", "n4", "n5"):
        wait(fleet, hours=4)
        fleet.fail(node, needs=REBOOT, jobs=[TRAINING], has_lost_gpu=True)
        fleet.report(node)
        fleet.work(after=47 * 60)
    fleet.now = midnight + timedelta(days=1)
    found = report_of(fleet)
    assert round(found["lost"]["gpu_hours_per_day"], 1) == 250.7
    assert found["no_person"] == {"resolved": 5, "of": 5, "share": 1}


def test_the_report_charges_a_job_once_for_two_faulty_nodes_and_not_for_a_hold(make_fleet):
    fleet = make_fleet(fleet={"in_repair": 5, "out_of_service": 5, "breaker": 10})
    fleet.break_and_work("n1", "n2", needs=REBOOT, jobs=[TRAINING], has_lost_gpu=True)
    wait(fleet, hours=1)
    assert report_of(fleet)["lost"]["gpu_hours"] == 64
    for number in (1, 2):
        fleet.control.answer(number, ApprovalStatus.REJECTED)
    wait(fleet, hours=10)
    assert report_of(fleet)["lost"]["gpu_hours"] == 64 + 10 * 16


def test_the_report_has_a_held_node_as_open_until_it_returns(make_fleet):
    fleet = make_fleet()
    fleet.break_and_work("n1", needs="quarantine")
    wait(fleet, hours=5)
    found = report_of(fleet, since=fleet.now - timedelta(hours=1))
    assert (found["incidents"], found["open_from_before"], found["lost"]["gpu_hours"]) == (0, 1, 8)
    assert (outcomes(fleet), report_of(fleet)["mttr_hours"]["mean"]) == ({"open": 1}, None)
    fleet.fail("n1", needs=None)
    look_for_returns(fleet)
    assert (outcomes(fleet), minutes_by_phase(fleet)) == ({"resolved": 1}, {"held": 300})
    assert report_of(fleet)["no_person"]["share"] == 0


def test_the_report_takes_neither_a_cancellation_nor_a_departure_for_a_repair(make_fleet):
    fleet = make_fleet()
    fleet.break_and_work("n1", needs="quarantine")
    fleet.control.cancel(1)
    assert outcomes(fleet) == {"open": 1}, "it is fenced still"
    fleet.inventory.nodes.remove("n1")
    wait(fleet, hours=1)
    look_for_returns(fleet)
    fleet.fail("n2")
    fleet.script(RESET, ends("n2", RESET, Reason.FOREIGN_FENCE, fenced_by_other=True))
    fleet.report("n2")
    fleet.work()
    wait(fleet, hours=2)
    fleet.control.cancel(2)
    wait(fleet, hours=4)
    assert (outcomes(fleet), report_of(fleet)["lost"]["gpu_hours"]) == ({"cancelled": 2}, 8 * 3)


def test_the_report_counts_false_alarms_joined_stalls_and_observed_faults_apart(make_fleet):
    fleet = make_fleet(rack_size=10, modes=[{"groups": "r2", "mode": "observe"}])
    fleet.fail("n1", needs=REBOOT, jobs=[TRAINING], has_lost_gpu=True)
    fleet.report("n1")
    fleet.report("n2", fault="job_stall")
    fleet.report("n9", fault="xid", xid=13)
    fleet.work()
    fleet.break_and_work("n11")
    assert outcomes(fleet) == {"open": 1, "observed": 1, "false_alarms": 1, "joined": 1}
    found = report_of(fleet)
    assert (found["incidents"], found["reliability"]["failures"], found["signals_per_incident"]["most"]) == (2, 1, 2)
    assert found["by_group"] == found["by_rack"]
    assert {it["name"]: it["open"] for it in found["by_group"]} == {"r1": 1, "r2": 0}


def test_the_report_knows_that_yes_at_the_keyboard_is_a_person(make_fleet):
    fleet = make_fleet()
    fleet.fail("n1", needs=REBOOT)
    fleet.fail("n2")
    for node in ("n1", "n2"):
        fleet.command(node, approver="ana")
    assert report_of(fleet)["no_person"] == {"resolved": 1, "of": 2, "share": 0.5}


def test_the_report_dates_a_fault_by_its_history_but_not_back_into_the_last_incident(make_fleet):
    fleet = make_fleet()
    fleet.break_and_work("n1")
    with fleet.store.writing() as tx:
        look = tx.incidents.get(1).attempts[0]
        look.history = History(began_at=fleet.now - timedelta(hours=2), began_with="NUL \0")
        look.run.jobs = [Job("half a character \ud83d, and \\u0000")]
        tx.attempts.save(look)
    fleet.fail("n1")
    wait(fleet, hours=1)
    fleet.report("n1", started_at=fleet.now - timedelta(days=300))
    fleet.work()
    found = report_of(fleet)
    assert (found["mttr_hours"]["mean"], found["lost"]["gpu_hours"]) == (1.5, 24)
    assert (found["recurrence"]["same_fault"], found["recurrence"]["share"]) == (1, None)


def test_the_report_adds_imported_incidents_but_not_the_runners_own_again(make_fleet):
    fleet = make_fleet(rack_size=10)
    fleet.break_and_work("n1")
    earlier = fleet.now - timedelta(days=1)
    with fleet.store.writing() as tx:
        tx.imported.store([PastIncident(name, earlier) for name in ("N11.example.org", "gone")], {})
        tx.imported.store([PastIncident("n1", fleet.now, fleet.now)], {})
    found = report_of(fleet)
    assert (found["incidents"], found["imported"], found["lost"]["incidents_without_blast_radius"]) == (3, 2, 2)
    assert {it["name"]: it["incidents"] for it in found["by_group"]} == {"r1": 1, "r2": 1, None: 1}
    assert "Imported incidents have no phases" in as_html(found)
