"""Pause, resume and cancel; and what happens when a runner dies."""

from datetime import UTC, datetime, timedelta

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Job
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from gpu_runbooks.engine import control
from gpu_runbooks.engine.control import scope_of
from gpu_runbooks.errors import BadInput, StateConflict
from gpu_runbooks.executors.executor import ExecutorUnavailable, PlayResult
from tests.support.fleet import REBOOT, RESET, Fleet, Killed, ends


def once_at(fleet, wanted, do):
    def during(node, phase):
        if phase == wanted:
            fleet.during = lambda *_: None
            do()

    fleet.during = during


def die_at(fleet, phase, node="n1"):
    def die():
        raise Killed

    once_at(fleet, phase, die)
    with pytest.raises(Killed):
        fleet.break_and_work(node)


@pytest.mark.parametrize(
    ("group", "node", "repaired"), [(None, None, []), ("r1", None, ["n11"]), (None, "N1", ["n2", "n11"])]
)
def test_a_pause_holds_its_nodes_untouched_until_it_is_lifted(make_fleet, group, node, repaired):
    fleet = make_fleet(rack_size=10)
    fleet.control.pause(scope_of(lambda: fleet.inventory, group, node), None, "firmware")
    fleet.break_and_work("n1", "n2", "n11")
    assert (list(fleet.acts), sorted({play.nodes[0] for play in fleet.plays}, key=len)) == (repaired, repaired)
    assert (fleet.incident().reason, "firmware" in fleet.incident().message) == ("paused", True)
    assert fleet.control.resume(lambda: fleet.inventory, group, node) == []
    fleet.work()
    assert len(fleet.acts) == 3


def test_a_pause_ends_by_itself_and_resume_lifts_only_what_it_names(make_fleet):
    fleet = make_fleet()
    fleet.control.pause("node n1", fleet.now + timedelta(seconds=90))
    fleet.control.pause("fleet", None)
    fleet.break_and_work("n1")
    assert [it.scope for it in fleet.control.resume(None, None, None)] == ["node n1"]
    fleet.work(after=89)
    assert fleet.acts == {}
    fleet.work(after=1)
    assert fleet.acts == {"n1": [RESET]}


@pytest.mark.parametrize(("group", "node"), [("r9", None), (None, "n99"), ("r1", "n1"), ("", None), (None, "")])
def test_a_pause_that_would_cover_nothing_is_refused(make_fleet, group, node):
    with pytest.raises(BadInput):
        scope_of(lambda: make_fleet().inventory, group, node)


@pytest.mark.parametrize(
    ("text", "hour"),
    [("90m", "13:30"), (" 2 H", "14:00"), ("2027-01-04 18:00", "18:00"), ("2027-01-04T18:00+02:00", "16:00")],
)
def test_the_end_of_a_pause(text, hour):
    assert f"{control.parse_until(text, datetime(2027, 1, 4, 12, tzinfo=UTC)):%F %R}" == f"2027-01-04 {hour}"


@pytest.mark.parametrize("text", ["", "soon", "01/02/2027", "-1h", "2026-01-01", "0001-01-01T00:00+05:00"])
def test_an_end_that_is_unclear_or_past_is_refused(make_fleet, text):
    fleet = make_fleet()
    with pytest.raises(BadInput, match="until: "):
        fleet.control.pause("fleet", control.parse_until(text, fleet.now))


@pytest.mark.parametrize(("phase", "acts", "fenced"), [("fence", {}, ["n1"]), ("drain", {"n1": [RESET]}, [])])
def test_a_pause_stops_a_playbook_unless_it_has_begun_to_act(make_fleet, phase, acts, fenced):
    fleet = make_fleet()
    once_at(fleet, phase, lambda: fleet.control.pause("fleet", None))
    fleet.break_and_work("n1")
    assert (fleet.acts, fleet.fenced, fleet.incident().is_out) == (acts, fenced, bool(fenced))
    fleet.control.resume(None, None, None)
    fleet.work()
    assert (fleet.acts, fleet.incident().state) == ({"n1": [RESET]}, "recovered")


def test_a_pause_stops_a_playbook_that_would_only_fence_the_node(make_fleet):
    fleet, stops = make_fleet(mode="approve"), []

    def pause_first(play, observer):
        fleet.control.pause("fleet", None)
        stops.append(observer.should_stop())
        return PlayResult(killed=True)

    fleet.script(RESET, pause_first)
    fleet.break_and_work("n1")
    assert (stops, fleet.fenced) == ([True], [])


def test_a_paused_held_node_keeps_its_ending(make_fleet):
    fleet = make_fleet()
    fleet.break_and_work("n1", needs="quarantine")
    fleet.control.pause("fleet", None)
    fleet.report("n1")
    fleet.work()
    assert (fleet.endings(), len(fleet.plays)) == ([("n1", "held", "quarantined")], 2)
    fleet.control.resume(None, None, None)
    fleet.work()
    assert (fleet.endings(), len(fleet.plays)) == ([("n1", "held", "quarantined")], 3)


@pytest.mark.parametrize(("phase", "acts", "fenced"), [("drain", {}, ["n1"]), ("act", {"n1": [RESET]}, [])])
def test_during_a_pause_an_interrupted_repair_is_finished_but_never_acts(make_fleet, phase, acts, fenced):
    fleet = make_fleet()
    die_at(fleet, phase)
    fleet.control.pause("fleet", None)
    fleet.work(after=31)
    assert (fleet.acts, fleet.fenced, fleet.incident().approvals) == (acts, fenced, [])


def test_a_service_that_only_observes_finishes_an_interrupted_repair(make_fleet):
    fleet = make_fleet()
    die_at(fleet, "act")
    observer = make_fleet(mode="observe")
    observer.nodes = fleet.nodes
    observer.work(after=31)
    assert (observer.endings(), fleet.acts, fleet.fenced) == ([("n1", "recovered", "repaired")], {"n1": [RESET]}, [])


def test_a_node_that_leaves_the_inventory_ends_its_incident(make_fleet):
    make_fleet().break_and_work("n20", jobs=[Job("job 1")])
    smaller = make_fleet(nodes=19)
    smaller.work(after=10)
    assert smaller.endings() == [("n20", "cancelled", "not_in_inventory")]


def test_a_cancellation_before_the_scheduler_was_read_says_that_any_fence_stays(make_fleet):
    fleet = make_fleet()
    fleet.report("n1")
    fleet.control.cancel(1)
    fleet.work()
    assert "If the node is fenced, it stays fenced" in fleet.incident().message


def test_cancel_ends_a_wait_and_leaves_the_fence(make_fleet):
    fleet = make_fleet()
    fleet.fail("n1", needs=REBOOT)
    fleet.report("n1", key="alert")
    fleet.work()
    incident = fleet.control.cancel(1, "the vendor is on it")
    assert (incident.state, incident.approvals[0].status, incident.is_out) == ("cancelled", "withdrawn", True)
    assert "returned to service" in incident.message
    fleet.work(after=4 * 3600)
    assert (fleet.report("n1", key="alert").duplicates, fleet.fenced, fleet.acts) == (1, ["n1"], {})
    with pytest.raises(StateConflict, match="has ended already"):
        fleet.control.cancel(1)


@pytest.mark.parametrize(
    ("phase", "cured_by", "acts", "state"),
    [("fence", RESET, [], "cancelled"), ("act", RESET, [RESET], "recovered"), ("act", REBOOT, [RESET], "cancelled")],
)
def test_cancel_during_a_playbook(make_fleet, phase, cured_by, acts, state):
    fleet = make_fleet(needs_approval=[])
    once_at(fleet, phase, lambda: fleet.control.cancel(1))
    fleet.break_and_work("n1", cured_by=cured_by)
    assert (fleet.nodes["n1"].acts, fleet.incident().state) == (acts, state)


@pytest.mark.parametrize("phase", ["fence", "drain", "act", "release"])
def test_a_claim_keeps_others_away_until_it_expires(make_fleet, phase):
    fleet = make_fleet()
    die_at(fleet, phase)
    fleet.work(after=29)
    assert (fleet.command("n1")[0].state, len(fleet.plays)) == ("open", 2)
    fleet.work(after=2)
    assert (fleet.endings()[0][1], fleet.acts, fleet.fenced) == ("recovered", {"n1": [RESET]}, [])


def test_a_runner_that_was_given_up_for_dead_stops_and_stores_nothing(make_fleet):
    fleet = make_fleet()
    once_at(fleet, "fence", lambda: fleet.work(after=31))
    fleet.break_and_work("n1")
    assert [attempt.reason.value for attempt in fleet.incident().repairs] == ["interrupted", "repaired"]
    assert fleet.acts == {"n1": [RESET]}


def test_a_playbook_whose_claim_another_runner_has_taken_does_not_act(make_fleet):
    def take_over():
        fleet.now += timedelta(seconds=31)
        with fleet.store.writing() as tx:
            tx.claims.release_expired()
            assert tx.claims.take(1, fleet.controller().claim)

    fleet = make_fleet()
    once_at(fleet, "fence", take_over)
    fleet.break_and_work("n1")
    assert (fleet.acts, fleet.fenced) == ({}, ["n1"])


def test_an_executor_that_is_down_is_waited_for_and_costs_no_budget(make_fleet):
    fleet = make_fleet()
    run = fleet.run

    def refuse_repairs(play, observer):
        if play.playbook == RESET:
            raise ExecutorUnavailable("AWX does not answer")
        return run(play, observer)

    fleet.run = refuse_repairs
    fleet.break_and_work("n1", "n2", "n3", "n4")
    assert {ending[2] for ending in fleet.endings()} == {"executor_unavailable"}
    assert (fleet.incident().runbooks, fleet.incident().is_out, len(fleet.notifications("page"))) == ([], False, 1)
    fleet.run = run
    fleet.work(after=30)
    assert len(fleet.acts) == 4


def test_a_drain_is_not_hurried_by_alerts(make_fleet):
    fleet = make_fleet()
    fleet.break_and_work("n1", jobs=[Job("job 1")])
    fleet.report("n1", xid=119)
    fleet.work()
    assert len(fleet.plays) == 2


@pytest.mark.parametrize("times", [1, 2])
def test_cancel_after_a_crash_in_the_act_lets_the_node_be_restored(make_fleet, times):
    fleet = make_fleet()
    die_at(fleet, "act")
    fleet.now += timedelta(seconds=31)
    for _ in range(times):
        fleet.control.cancel(1)
    fleet.work()
    assert (fleet.acts, fleet.fenced, fleet.plays[-1].variables["runbook_approved"]) == ({"n1": [RESET]}, [], False)


def test_cancel_as_a_held_nodes_inspection_ends_is_not_lost(make_fleet):
    fleet = make_fleet()
    fleet.break_and_work("n1", needs="quarantine")
    fleet.script("investigate", lambda *play: (Fleet.run(fleet, *play), fleet.control.cancel(1))[0])
    fleet.break_and_work("n1")
    assert (fleet.endings(), fleet.acts) == ([("n1", "cancelled", "cancelled")], {})


def test_a_person_who_lifts_the_fence_is_not_overruled_by_the_same_alert(make_fleet):
    fleet = make_fleet()
    fleet.fail("n1", jobs=[Job("job 1")])
    fleet.report("n1", key="xid")
    fleet.work()
    fleet.nodes["n1"].is_fenced = False
    for _ in range(2):
        fleet.now += timedelta(hours=4)
        fleet.report("n1", key="xid")
        fleet.work()
    assert (fleet.endings(), fleet.fenced) == ([("n1", "cancelled", "fence_lifted")], [])


def test_a_held_node_that_was_never_fenced_absorbs_its_repeats(make_fleet):
    fleet = make_fleet()
    for _ in range(3):
        fleet.script(RESET, ends("n1", RESET, Reason.BAD_SETTING))
        fleet.break_and_work("n1")
    assert (fleet.endings(), len(fleet.notifications("page"))) == ([("n1", "held", "bad_setting")], 1)


def test_a_quarantined_node_that_is_switched_off_pages_nobody(make_fleet):
    fleet = make_fleet()
    fleet.break_and_work("n1", needs="quarantine")
    fleet.script("investigate", PlayResult(unreachable=True))
    assert (fleet.command("n1")[0].reason, fleet.notifications("page")) == ("quarantined", [])
