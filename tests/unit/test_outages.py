"""The service waits for the node, the scheduler or its own disk to come back."""

from unittest.mock import Mock

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis
from ansible_collections.gpu.runbooks.plugins.module_utils.model.marker import Marker
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason, Stop
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import FACT, Run, Step
from gpu_runbooks.executors.executor import PlayResult
from gpu_runbooks.model.approval import ApprovalStatus
from gpu_runbooks.store.database import StoreDown
from tests.support.fleet import POWER_CYCLE, RESET, ends

SILENCE = PlayResult(unreachable=True)
OUTAGES = (Reason.UNREACHABLE, Reason.STEP_FAILED, Reason.LEDGER_UNUSABLE, Reason.SCHEDULER_UNAVAILABLE)


@pytest.mark.parametrize("played", [*(ends("n1", RESET, reason) for reason in OUTAGES), PlayResult(output="No space")])
def test_a_repair_resumes_after_an_outage_and_pages_nobody(make_fleet, played):
    fleet = make_fleet()
    fleet.script(RESET, played)
    fleet.break_and_work("n1")
    assert fleet.incident().state == "waiting"
    fleet.work(after=2)
    assert (fleet.endings(), fleet.acts, fleet.notifications("page")) == (
        [("n1", "recovered", "repaired")],
        {"n1": [RESET]},
        [],
    )


def test_an_outage_that_lasts_is_held_for_a_person(make_fleet):
    fleet = make_fleet()
    fleet.fail("n1")
    fleet.report("n1")
    states = []
    for seconds in (0, 290, 30):
        fleet.script(RESET, ends("n1", RESET, Reason.SCHEDULER_UNAVAILABLE))
        fleet.work(after=seconds)
        states.append(fleet.incident().state)
    assert (states, len(fleet.notifications("page"))) == (["waiting", "waiting", "held"], 1)


def test_a_command_does_not_wait_for_an_outage(make_fleet):
    fleet = make_fleet()
    fleet.fail("n1")
    fleet.script(RESET, ends("n1", RESET, Reason.SCHEDULER_UNAVAILABLE))
    fleet.command("n1")
    assert fleet.endings() == [("n1", "held", "scheduler_unavailable")]


def test_a_login_that_has_never_worked_is_not_tried_again(make_fleet):
    fleet = make_fleet()
    fleet.report("n1")
    fleet.run = lambda play, _: (
        SILENCE if play.playbook == "investigate" else ends("n1", POWER_CYCLE, Reason.UNREACHABLE)
    )
    fleet.work()
    assert fleet.endings() == [("n1", "held", "unreachable")]


@pytest.mark.parametrize("needs_approval", [[], [POWER_CYCLE]])
def test_a_node_that_has_missed_one_inspection_gets_the_repair_that_its_fault_needs(make_fleet, needs_approval):
    fleet = make_fleet(needs_approval=needs_approval)
    fleet.script("investigate", SILENCE)
    fleet.break_and_work("n1")
    assert (fleet.endings(), fleet.acts) == ([("n1", "recovered", "repaired")], {"n1": [RESET]})
    assert [play.variables["runbook_approved"] for play in fleet.plays if play.playbook == POWER_CYCLE] == [False]


@pytest.mark.parametrize("phases", [["fence"], ["fence", "drain"]])
@pytest.mark.parametrize("outage", [Reason.UNREACHABLE, Reason.SCHEDULER_UNAVAILABLE])
def test_a_cancelled_run_that_could_not_restore_the_node_is_run_again_and_fences_nothing(make_fleet, outage, phases):
    def undrained_and_cut_off(play, observer):
        steps = [Step(phase, "done") for phase in phases]
        observer.on_result({"ansible_facts": {FACT: Run(RESET, fenced=True, steps=steps).to_dict()}})
        observer.on_result(Stop(outage, "It does not answer.").as_result())
        return ends("n1", RESET, Reason.FENCE_LIFTED, steps=steps)

    fleet = make_fleet()
    fleet.script(RESET, undrained_and_cut_off)
    fleet.break_and_work("n1")
    assert fleet.endings() == [("n1", "waiting", outage.value)]
    fleet.work(after=2)
    assert (fleet.endings(), fleet.fenced, fleet.acts) == ([("n1", "cancelled", "fence_lifted")], [], {})


def test_after_an_undrain_the_incident_stays_open_until_an_earlier_runs_reservation_can_be_ended(make_fleet):
    def undrained_and_the_scheduler_stops(play, observer):
        observer.on_result(Stop(Reason.SCHEDULER_UNAVAILABLE, "It does not answer.").as_result())
        return ends("n1", RESET, Reason.FENCE_LIFTED)

    fleet = make_fleet()
    fleet.script(RESET, ends("n1", RESET, Reason.UNREACHABLE, fenced=True, steps=[Step("drain", "no work")]))
    fleet.break_and_work("n1")
    fleet.script(RESET, undrained_and_the_scheduler_stops)
    fleet.work(after=2)
    assert fleet.endings() == [("n1", "waiting", "scheduler_unavailable")]
    fleet.work(after=30)
    assert (fleet.endings(), fleet.fenced, fleet.acts) == ([("n1", "cancelled", "fence_lifted")], [], {})


@pytest.mark.parametrize("when", ["during the run", "during the outage"])
def test_a_cancellation_waits_until_a_node_that_was_cut_off_in_its_repair_is_restored(make_fleet, when):
    def cut_off(play, observer):
        if when == "during the run":
            fleet.control.cancel(1)
        fleet.nodes["n1"].is_fenced = True
        return ends("n1", RESET, Reason.UNREACHABLE, fenced=True, steps=[Step("drain", "no work")])

    fleet = make_fleet()
    fleet.script(RESET, cut_off)
    fleet.break_and_work("n1")
    if when == "during the outage":
        fleet.control.cancel(1)
    fleet.work(after=2)
    assert [it.variables["runbook_approved"] for it in fleet.plays if it.playbook == RESET] == [True, False]
    assert (fleet.endings(), fleet.acts) == ([("n1", "cancelled", "cancelled")], {})
    assert fleet.incident().repairs[-1].reason is not Reason.STOPPED


def test_a_cancellation_that_stops_the_retry_before_its_first_step_still_restores_the_node(make_fleet):
    def cut_off(play, observer):
        fleet.nodes["n1"].is_fenced = True
        return ends("n1", RESET, Reason.UNREACHABLE, fenced=True, steps=[Step("drain", "no work")])

    def stopped(play, observer):
        fleet.control.cancel(1)
        return ends("n1", RESET, Reason.STOPPED)

    fleet = make_fleet()
    fleet.script(RESET, cut_off)
    fleet.break_and_work("n1")
    fleet.script(RESET, stopped)
    fleet.work(after=30)
    assert [it.variables["runbook_approved"] for it in fleet.plays if it.playbook == RESET] == [True, True, False]
    assert (fleet.endings(), fleet.acts) == ([("n1", "cancelled", "cancelled")], {})


@pytest.mark.parametrize("has_fenced", [True, False])
def test_a_cancellation_restores_a_node_whose_killed_run_stored_no_step_and_fences_none(make_fleet, has_fenced):
    def killed(play, observer):
        fleet.control.cancel(1)
        fleet.nodes["n1"].is_fenced = has_fenced
        return PlayResult(killed=True)

    fleet = make_fleet()
    fleet.script(RESET, killed)
    fleet.break_and_work("n1")
    assert [it.variables["runbook_approved"] for it in fleet.plays if it.playbook == RESET] == [True, False]
    assert (fleet.endings(), fleet.fenced, fleet.acts) == ([("n1", "cancelled", "cancelled")], ["n1"] * has_fenced, {})
    said = " ".join(it.detail for it in fleet.trail())
    assert ("fence_lifted" in said, "stays fenced" in said) == (False, has_fenced)


@pytest.mark.parametrize(("is_fenced", "state"), [(True, "recovered"), (False, "waiting")])
def test_an_unfinished_validation_skips_the_budget_only_if_the_node_is_out_already(make_fleet, is_fenced, state):
    fleet = make_fleet(fleet={"out_of_service": 1})
    fleet.break_and_work("n1", needs=POWER_CYCLE)
    fleet.break_and_work("n2", needs=None, owes_validation=True, is_fenced=is_fenced)
    assert (fleet.incident(2).state, fleet.fenced) == (state, ["n1"])


def test_a_held_node_is_not_repaired_until_the_scheduler_can_say_whether_a_person_has_returned_it(make_fleet):
    fleet = make_fleet()
    fleet.script(RESET, ends("n1", RESET, Reason.FOREIGN_FENCE, fenced_by_other=True))
    fleet.break_and_work("n1")
    fleet.script(
        "investigate", ends("n1", "investigate", Reason.DIAGNOSED, diagnosis=fleet.incident().attempts[0].run.diagnosis)
    )
    fleet.report("n1")
    fleet.work()
    assert (fleet.endings(), fleet.acts) == ([("n1", "held", "foreign_fence")], {})
    fleet.work(after=30)
    assert fleet.endings() == [("n1", "held", "foreign_fence"), ("n1", "recovered", "repaired")]


def test_a_pause_stops_a_playbook_although_the_disk_is_full(make_fleet, monkeypatch):
    def paused_on_a_full_disk(play, observer):
        fleet.control.pause("fleet", None)
        with monkeypatch.context() as patch:
            patch.setattr(fleet.store, "writing", Mock(side_effect=StoreDown("its disk is full")))
            return PlayResult(killed=observer.should_stop())

    fleet = make_fleet()
    fleet.script(RESET, paused_on_a_full_disk)
    fleet.break_and_work("n1")
    assert fleet.incident().repairs[0].reason is Reason.STOPPED


def test_a_node_with_only_ssh_down_is_inspected_again_counts_for_no_breaker_and_pages_late_and_once(make_fleet):
    fleet = make_fleet(fleet={"breaker": 2})
    fleet.run = lambda play, _: ends(play.nodes[0], play.playbook, Reason.SSH_DOWN)
    fleet.report("n1", "n2", "n3")
    pages = []
    for seconds in (0, 600, 600, 600):
        fleet.work(after=seconds)
        pages.append(len(fleet.notifications("page")))
    assert (pages, {it[1:] for it in fleet.endings()}) == ([0, 0, 1, 1], {("waiting", "ssh_down")})
    del fleet.run
    fleet.work(after=300)
    assert ({it[1] for it in fleet.endings()}, fleet.fenced) == ({"no_action"}, [])


@pytest.fixture
def dead(make_fleet):
    fleet = make_fleet()
    down = {"node_is_down": True, "fenced": True, "liveness": ["the scheduler does not hear from the node"]}
    fleet.nodes["n1"].is_fenced = True
    fleet.run = lambda play, _: (
        SILENCE if play.playbook == "investigate" else ends("n1", POWER_CYCLE, Reason.APPROVAL_NEEDED, **down)
    )
    fleet.report("n1")
    fleet.work()
    return fleet


def test_the_request_for_an_unreachable_node_stays_pending_until_the_node_answers(dead):
    dead.work(after=60)
    (request,) = dead.incident().approvals
    assert (len(dead.incident().repairs), len(dead.notifications("page"))) == (2, 1)
    assert "the scheduler does not hear from the node" in request.evidence
    del dead.run
    dead.work(after=60)
    assert (dead.incident().state, dead.incident().approvals[0].status) == ("recovered", "withdrawn")
    assert (dead.acts, dead.fenced) == ({}, [])


def test_the_request_for_an_unreachable_node_is_withdrawn_when_only_ssh_is_down(dead):
    dead.run = lambda play, _: ends("n1", play.playbook, Reason.SSH_DOWN)
    dead.work(after=60)
    assert (dead.endings(), dead.incident().pending_request) == ([("n1", "waiting", "ssh_down")], None)


def test_a_dead_nodes_unproven_power_cycle_is_tried_once_more_and_then_held(dead):
    dead.control.answer(1, ApprovalStatus.GRANTED)
    dead.run = lambda play, _: ends("n1", POWER_CYCLE, Reason.ACT_UNPROVEN, node_is_down=True, fenced=True)
    dead.work()
    assert (dead.endings(), len(dead.incident().repairs)) == ([("n1", "held", "act_unproven")], 3)
    assert dead.incident().repairs[-1].grant.when_down


def test_a_dead_node_that_is_wanted_out_is_fenced_and_not_turned_on(make_fleet):
    fleet = make_fleet()
    fleet.fail("n1")
    fleet.script("investigate", SILENCE)
    fleet.report("n1", runbook="rma")
    fleet.work()
    assert (fleet.incident().runbooks, fleet.fenced, fleet.acts) == (["quarantine"], ["n1"], {})


def test_a_healthy_node_that_has_lost_its_ledger_is_released_on_the_word_of_its_fence(make_fleet):
    fleet = make_fleet()
    fleet.nodes["n1"].is_fenced = True
    found = {"diagnosis": Diagnosis.of([]), "scheduler_read": True, "fenced": True}
    fleet.script(
        "investigate",
        ends("n1", "investigate", Reason.DIAGNOSED, **found, fence_reason=str(Marker("9", "0a", "restarting", "x"))),
    )
    fleet.report("n1")
    fleet.work()
    assert (fleet.plays[1].playbook, fleet.plays[1].variables["runbook_already_fenced"]) == (RESET, True)


def test_a_fenced_node_is_not_given_up_as_healthy_while_the_scheduler_does_not_answer(make_fleet):
    fleet = make_fleet()
    fleet.script(RESET, ends("n1", RESET, Reason.SSH_DOWN, fenced=True))
    fleet.break_and_work("n1")
    fleet.script("investigate", ends("n1", "investigate", Reason.DIAGNOSED, diagnosis=Diagnosis.of([])))
    fleet.work(after=60)
    assert [it.playbook for it in fleet.plays[2:4]] == ["investigate", RESET]


def test_a_pause_stops_a_playbook_that_may_be_the_first_to_fence_its_node(make_fleet):
    stopped = []

    def paused_meanwhile(play, observer):
        fleet.control.pause("fleet", None, "")
        stopped.append(observer.should_stop())
        return PlayResult(killed=True)

    def killed_before_its_fence(play, observer):
        fleet.script("drain_and_reboot", paused_meanwhile)
        return PlayResult(killed=True)

    fleet = make_fleet()
    fleet.script("drain_and_reboot", killed_before_its_fence)
    fleet.break_and_work("n1", needs="drain_and_reboot")
    assert stopped == [True]
