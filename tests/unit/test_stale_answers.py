"""An answer applies only to what its giver saw, and the audit trail has only what happened."""

from dataclasses import replace
from datetime import timedelta

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Job
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from gpu_runbooks.engine import inspection
from gpu_runbooks.errors import StateConflict
from gpu_runbooks.model.approval import ApprovalStatus
from tests.support.fleet import REBOOT, RESET, ends

HOUR = timedelta(hours=1)


def resume(control, pause_id=None):
    return [it.actor for it in control.resume(None, None, None, pause_id=pause_id)]


def actions(fleet):
    return [it.action for it in fleet.trail()]


def replace_the_request(fleet, after=0):
    """A request for a reset goes unanswered, and one for a reboot takes its place."""
    fleet.break_and_work("n1")
    fleet.work(after=after)
    fleet.nodes["n1"].needs = REBOOT
    fleet.report("n1", runbook="investigate")
    fleet.report("n1", runbook=REBOOT)
    if not after:
        fleet.script(RESET, lambda *_: wrong_runbook(fleet))
    fleet.work()
    assert [it.plan[0] for it in fleet.incident().approvals] == [RESET, REBOOT]


def wrong_runbook(fleet):
    findings = [replace(it, runbook=REBOOT) for it in fleet.incident().attempts[0].run.diagnosis.findings]
    diagnosis = fleet.incident().attempts[0].run.diagnosis.of(findings)
    return ends("n1", RESET, Reason.WRONG_RUNBOOK, diagnosis=diagnosis, fenced=True)


@pytest.mark.parametrize("after", [0, 86400], ids=["withdrawn", "expired"])
@pytest.mark.parametrize("answer", [ApprovalStatus.GRANTED, ApprovalStatus.REJECTED])
def test_a_plain_answer_is_none_to_a_request_that_replaced_an_unanswered_one(make_fleet, after, answer):
    fleet = make_fleet(mode="approve")
    replace_the_request(fleet, after)
    with pytest.raises(StateConflict, match=r"(?s)Plan: drain_and_reboot, power_cycle.*trouble on n1.*--request 2"):
        fleet.control.answer(1, answer)
    with pytest.raises(StateConflict, match="newer request, 2"):
        fleet.control.cancel(1, request_id=1)
    fleet.work()
    assert (fleet.acts, fleet.incident().pending_request.id, fleet.incident().cancelled_by) == ({}, 2, None)
    assert fleet.control.answer(1, answer, request_id=2).approvals[-1].status is answer


def test_a_plain_answer_holds_after_a_request_that_was_answered(make_fleet):
    fleet = make_fleet(mode="approve")
    fleet.break_and_work("n1", cured_by=REBOOT)
    for _ in range(2):
        fleet.control.answer(1, ApprovalStatus.GRANTED)
        fleet.work()
    assert fleet.acts == {"n1": [RESET, REBOOT]}


def test_a_reset_of_an_earlier_trip_leaves_the_newer_one_open(make_fleet):
    fleet = make_fleet(fleet={"breaker": 2})
    fleet.break_and_work("n1", "n2")
    assert "breaker reset --trip 1" in fleet.notifications("page")[0].body
    assert fleet.control.reset_breakers(None, trips=[1]) == ["fleet"]
    fleet.work(after=10)
    fleet.break_and_work("n3", "n4")
    with pytest.raises(StateConflict, match=r"trip 1 is not open.*\(trip 2\)"):
        fleet.control.reset_breakers(None, trips=[1])
    fleet.work(after=600)
    assert (list(fleet.acts), actions(fleet).count("breaker_reset")) == (["n1", "n2"], 1)


def test_a_reset_of_what_was_seen_leaves_a_rack_that_has_tripped_since(make_fleet):
    fleet = make_fleet(nodes=40, rack_size=10)
    fleet.break_and_work("n1", "n2", "n3")
    fleet.break_and_work("n11", "n12", "n13")
    assert fleet.control.reset_breakers(None, trips=[1]) == ["rack r1"]


def test_a_resume_of_an_earlier_pause_leaves_the_newer_one(make_fleet):
    fleet = make_fleet()
    (seen,) = fleet.control.pause("fleet", None)
    resume(fleet.control)
    (newer,) = fleet.control.pause("fleet", None, "fire")
    with pytest.raises(StateConflict, match=r"nothing was resumed.*fire"):
        resume(fleet.control, seen.id)
    assert resume(fleet.control, newer.id) == []


@pytest.mark.parametrize("window", ["lasts", "has run out", "was lifted"])
def test_the_end_of_a_maintenance_script_does_not_lift_an_emergency_stop(make_fleet, window):
    fleet = make_fleet()
    script = replace(fleet.control, actor="cron")
    script.pause("fleet", fleet.now + HOUR)
    if window == "was lifted":
        assert resume(fleet.control) == []
    stop = fleet.control.pause("fleet", None)[0]
    fleet.work(after=7200 * (window == "has run out"))
    if window == "lasts":
        assert resume(script) == ["oncall"]
    with pytest.raises(StateConflict, match=f"no pause of yours.*pause {stop.id}.*--pause"):
        resume(script)
    fleet.break_and_work("n1")
    assert (fleet.acts, resume(script, stop.id)) == ({}, [])


def test_a_shorter_pause_by_someone_else_holds_when_the_longer_is_lifted(make_fleet):
    fleet = make_fleet()
    fleet.control.pause("fleet", None)
    replace(fleet.control, actor="cron").pause("fleet", fleet.now + HOUR)
    assert "After that, oncall has paused the fleet until it is resumed" in fleet.trail()[-1].detail
    with pytest.raises(StateConflict, match="no pause of yours"):
        resume(replace(fleet.control, actor="a third"))
    assert resume(fleet.control) == ["cron"]
    fleet.break_and_work("n1")
    fleet.work(after=3599)
    assert fleet.acts == {}
    fleet.work(after=1)
    assert fleet.acts == {"n1": [RESET]}


@pytest.mark.parametrize("first", [None, 2 * HOUR])
def test_ones_own_pause_can_be_lengthened_and_a_shorter_one_is_refused_unaudited(make_fleet, first):
    fleet = make_fleet()
    fleet.control.pause("fleet", first and fleet.now + first)
    with pytest.raises(StateConflict, match="your pause lasts longer"):
        fleet.control.pause("fleet", fleet.now + HOUR)
    assert actions(fleet) == ["paused"]
    assert [it.until for it in fleet.control.pause("fleet", None)] == [None]


def hold_in_service(fleet):
    fleet.script(RESET, ends("n1", RESET, Reason.STOP_SWITCH))
    fleet.fail("n1")
    fleet.report("n1", key="alert")
    fleet.work()
    assert (fleet.incident().state, fleet.fenced) == ("held", [])


def test_a_node_that_is_still_faulty_and_was_never_out_has_not_returned(make_fleet):
    fleet = make_fleet()
    hold_in_service(fleet)
    fleet.break_and_work("n1", needs="driver_reload")
    assert ("returned" in actions(fleet), fleet.incident().returned_at) == (False, None)
    assert (fleet.endings(), fleet.acts) == ([("n1", "recovered", "repaired")], {"n1": ["driver_reload"]})


def test_a_fault_that_has_gone_from_a_node_that_was_never_out_is_cleared(make_fleet):
    fleet = make_fleet()
    hold_in_service(fleet)
    fleet.break_and_work("n1", needs=None)
    assert ("returned" in actions(fleet), "cleared" in actions(fleet)) == (False, True)


def test_a_node_that_a_dying_run_may_have_fenced_but_did_not_stays_held(make_fleet):
    fleet = make_fleet()
    fleet.fail("n1")
    fleet.script(RESET, ends("n1", RESET, Reason.SCHEDULER_UNAVAILABLE))
    assert fleet.command("n1")[0].is_out
    fleet.now += HOUR
    inspection.resync_all(fleet.store, fleet.settings, fleet.inventory, fleet)
    incident = fleet.incident()
    assert (incident.state, incident.is_out, incident.returned_at) == ("held", False, None)
    assert "returned" not in actions(fleet)


def test_a_faulty_node_that_a_person_has_resumed_is_said_to_be_faulty(make_fleet):
    fleet = make_fleet()
    fleet.break_and_work("n1", needs="quarantine")
    fleet.nodes["n1"].is_fenced, fleet.now = False, fleet.now + HOUR
    inspection.resync_all(fleet.store, fleet.settings, fleet.inventory, fleet)
    assert fleet.trail()[-1].detail == "The node is back in service, and is faulty: trouble on n1."


def test_cancelling_a_held_node_that_is_in_service_drops_no_alert(make_fleet):
    fleet = make_fleet()
    hold_in_service(fleet)
    assert "opens a new incident" in fleet.control.cancel(1).message
    fleet.now += 4 * HOUR
    assert fleet.report("n1", key="alert").incidents == {"n1": 2}


@pytest.mark.parametrize("end", ["a week", "the node's return"])
def test_cancelling_a_fenced_node_says_for_how_long_its_alert_is_dropped(make_fleet, end):
    fleet = make_fleet()
    fleet.fail("n1", needs="quarantine")
    fleet.report("n1", key="alert")
    fleet.work()
    fleet.work(after=86400)
    said = "Repeats of its alerts are dropped until 2027-01-12 12:00 UTC, or until the node is back in service."
    told = fleet.control.cancel(1).message, fleet.trail()[-1].detail, fleet.notifications("notify")[-1].body
    assert all(said in it for it in told)
    fleet.now += timedelta(days=7) - HOUR
    assert [it.incident for it in fleet.report("n1", key="alert").mutes] == [1]
    if end == "a week":
        fleet.now += HOUR
    else:
        fleet.fail("n1", needs=None)
        inspection.resync_all(fleet.store, fleet.settings, fleet.inventory, fleet)
    assert fleet.report("n1", key="alert").incidents == {"n1": 2}


def test_a_later_repair_of_the_node_ends_the_dropping(make_fleet):
    fleet = make_fleet()
    fleet.control.pause("fleet", None)
    fleet.fail("n1")
    fleet.report("n1", key="alert")
    assert "are dropped until" in fleet.control.cancel(1).message
    resume(fleet.control)
    fleet.command("n1")
    fleet.now += 4 * HOUR
    assert fleet.report("n1", key="alert").stored == 1


def test_a_node_that_was_missing_from_the_inventory_is_not_muted_when_it_is_back(make_fleet):
    fleet = make_fleet()
    fleet.fail("n20", jobs=[Job("job 1")])
    fleet.report("n20", key="alert")
    fleet.work()
    make_fleet(nodes=19).work(after=10)
    fleet = make_fleet()
    fleet.now += 4 * HOUR
    assert (fleet.endings()[0][2], fleet.report("n20", key="alert").stored) == ("not_in_inventory", 1)
