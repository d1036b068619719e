"""The service waits for the node, the scheduler or its own disk to come back."""

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.base.outcome import Reason, Stop
from ansible_collections.gpu.runbooks.plugins.module_utils.repair.run import FACT, Run, Step
from gpu_runbooks.site.executor import Played
from tests.support.fleet import POWER_CYCLE, RESET, ends

SILENCE = Played(unreachable=True)
OUTAGES = (Reason.UNREACHABLE, Reason.STEP_FAILED, Reason.LEDGER_UNUSABLE, Reason.SCHEDULER_UNAVAILABLE)


@pytest.mark.parametrize("played", [*(ends("n1", RESET, reason) for reason in OUTAGES), Played(output="No space")])
def test_a_repair_goes_on_after_an_outage_and_pages_nobody(make_fleet, played):
    fleet = make_fleet()
    fleet.script(RESET, played)
    fleet.break_and_work("n1")
    assert fleet.incident().state == "waiting"
    fleet.work(after=2)
    assert (fleet.endings(), fleet.acts, fleet.notices("page")) == (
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
    assert (states, len(fleet.notices("page"))) == (["waiting", "waiting", "held"], 1)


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
def test_a_node_that_has_missed_one_look_gets_the_repair_that_its_fault_needs(make_fleet, needs_approval):
    fleet = make_fleet(needs_approval=needs_approval)
    fleet.script("investigate", SILENCE)
    fleet.break_and_work("n1")
    assert (fleet.endings(), fleet.acts) == ([("n1", "recovered", "repaired")], {"n1": [RESET]})
    assert [play.variables["runbook_approved"] for play in fleet.plays if play.playbook == POWER_CYCLE] == [False]


def test_a_cancelled_run_that_could_not_restore_the_node_is_run_again_and_fences_nothing(make_fleet):
    def undrained_and_cut_off(play, follower):
        steps = [Step("fence", "drained"), Step("drain", "no work")]
        follower.on_result({"ansible_facts": {FACT: Run(RESET, fenced=True, steps=steps).to_dict()}})
        follower.on_result(Stop(Reason.UNREACHABLE, "n1 cannot be reached.").as_result())
        return ends("n1", RESET, Reason.FENCE_LIFTED, steps=steps)

    fleet = make_fleet()
    fleet.script(RESET, undrained_and_cut_off)
    fleet.break_and_work("n1")
    assert fleet.endings() == [("n1", "waiting", "unreachable")]
    fleet.work(after=2)
    assert (fleet.endings(), fleet.fenced, fleet.acts) == ([("n1", "cancelled", "fence_lifted")], [], {})
