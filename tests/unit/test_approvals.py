"""Modes and approvals."""

from datetime import timedelta

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Job
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from gpu_runbooks.errors import BadInput, StateConflict
from gpu_runbooks.executors.executor import PlayResult
from gpu_runbooks.inventory.hosts import validate_inventory
from gpu_runbooks.model.approval import ApprovalStatus
from tests.support.fleet import POWER_CYCLE, REBOOT, RESET, ends

DAY = 86400


@pytest.fixture
def waiting(make_fleet):
    fleet = make_fleet()
    fleet.break_and_work("n1", needs=REBOOT)
    assert (fleet.endings(), fleet.fenced) == ([("n1", "waiting", "approval_needed")], ["n1"])
    return fleet


def test_one_approval_covers_the_job_the_reboot_and_the_power_cycle(make_fleet):
    fleet = make_fleet()
    fleet.break_and_work("n1", needs=REBOOT, cured_by=POWER_CYCLE, has_lost_gpu=True, jobs=[Job("job 7")])
    request = fleet.incident().pending_request
    assert request.summary == "restart_job, drain_and_reboot, power_cycle if need be; job 7 is waited for"
    assert request.evidence == ["trouble on n1"]
    fleet.work(after=3600)
    assert (fleet.acts, len(fleet.plays)) == ({}, 2)

    fleet.control.answer(1, ApprovalStatus.GRANTED, "go ahead")
    fleet.work()
    assert (fleet.acts, fleet.fenced) == ({"n1": ["restart_job", REBOOT, POWER_CYCLE]}, [])
    (page,) = fleet.notifications("page")
    assert all(part in page.body for part in ("trouble on n1", "fence by", "gpu-runbooks approve 1", "job 7"))
    assert [(it.actor, it.action) for it in fleet.trail(incident=1) if "approval" in it.action] == [
        ("gpu-runbooks", "approval_requested"),
        ("oncall", "approval_granted"),
    ]


def test_approval_of_a_reset_does_not_cover_a_reboot(make_fleet):
    fleet = make_fleet(mode="approve")
    fleet.break_and_work("n1", cured_by=REBOOT)
    fleet.control.answer(1, ApprovalStatus.GRANTED)
    fleet.work()
    assert (fleet.acts, fleet.incident().pending_request.plan) == ({"n1": [RESET]}, [REBOOT, POWER_CYCLE])
    with pytest.raises(StateConflict, match="newer request, 2"):
        fleet.control.answer(1, ApprovalStatus.GRANTED, request_id=1)


def test_a_reboot_that_needs_nobody_still_asks_before_it_restarts_a_job(make_fleet):
    fleet = make_fleet(needs_approval=["restart_job"])
    fleet.break_and_work("n1", needs=REBOOT, has_lost_gpu=True, jobs=[Job("job 7")])
    assert (fleet.acts, fleet.incident().pending_request.plan[0]) == ({}, "restart_job")


def test_a_rejection_keeps_the_node_fenced_and_stands_against_repeats(waiting):
    waiting.control.answer(1, ApprovalStatus.REJECTED, "it is due for a new board")
    waiting.report("n1")
    waiting.work()
    assert (waiting.endings(), waiting.fenced, waiting.acts) == ([("n1", "held", "approval_rejected")], ["n1"], {})
    assert (len(waiting.notifications("page")), len(waiting.notifications("notify"))) == (1, 1)
    with pytest.raises(StateConflict, match="does not wait"):
        waiting.control.answer(1, ApprovalStatus.GRANTED)

    waiting.report("n1", runbook=REBOOT)
    waiting.work()
    assert [it.status for it in waiting.incident().approvals] == ["rejected", "pending"]


def test_a_request_expires_and_a_new_signal_asks_again(waiting):
    waiting.now = waiting.incident().pending_request.expires_at
    with pytest.raises(StateConflict, match="expired"):
        waiting.control.answer(1, ApprovalStatus.GRANTED)
    waiting.work()
    assert (waiting.endings(), waiting.fenced) == ([("n1", "held", "approval_expired")], ["n1"])
    waiting.report("n1")
    waiting.work()
    assert [it.status for it in waiting.incident().approvals] == ["expired", "pending"]


def test_an_approval_expires_during_a_long_drain(make_fleet):
    fleet = make_fleet()
    fleet.break_and_work("n1", needs=REBOOT, jobs=[Job("job 7")])
    fleet.control.answer(1, ApprovalStatus.GRANTED)
    fleet.work()
    assert fleet.incident().reason == "jobs_running"
    fleet.nodes["n1"].jobs = []
    fleet.work(after=DAY)
    assert (fleet.acts, fleet.incident().reason) == ({}, "approval_needed")


def test_an_answer_that_comes_while_the_playbook_runs_is_heeded(waiting):
    waiting.during = lambda *_: waiting.incident().pending_request and waiting.control.answer(1, ApprovalStatus.GRANTED)
    assert waiting.command("n1")[0].state == "recovered"


def test_yes_answers_the_request_in_the_persons_name(waiting):
    (incident,) = waiting.command("n1", approver="duty engineer")
    assert (incident.state, incident.approvals[0].approver) == ("recovered", "duty engineer")


def test_a_fault_that_has_gone_needs_no_approval_to_be_released(waiting):
    waiting.nodes["n1"].needs = None
    (incident,) = waiting.command("n1")
    assert (incident.state, incident.approvals[0].status, waiting.fenced) == ("recovered", "withdrawn", [])


def test_modes_by_group_and_runbook_with_the_first_rule_winning(make_fleet):
    rules = [
        {"groups": "r1", "runbooks": RESET, "mode": "auto"},
        {"groups": ["r1", "r2"], "runbooks": [RESET], "mode": "approve"},
    ]
    fleet = make_fleet(rack_size=5, mode="observe", modes=rules)
    fleet.break_and_work("n1", "n6", "n11")
    fleet.break_and_work("n2", cured_by=REBOOT)
    assert fleet.endings() == [
        ("n1", "recovered", "repaired"),
        ("n6", "waiting", "approval_needed"),
        ("n11", "no_action", "check_mode"),
        ("n2", "waiting", "observing"),
    ]
    assert (fleet.acts, fleet.fenced) == ({"n1": [RESET], "n2": [RESET]}, ["n2", "n6"])
    assert all(play.check for play in fleet.plays if play.nodes == ["n11"])


def test_a_service_that_only_observes_does_not_drop_a_repair_that_has_begun(waiting, make_fleet):
    observer = make_fleet(mode="observe")
    observer.nodes = waiting.nodes
    waiting.control.answer(1, ApprovalStatus.GRANTED)
    observer.work()
    assert (observer.endings(), observer.incident().is_out, observer.plays) == (
        [("n1", "waiting", "observing")],
        True,
        [],
    )
    assert "fenced" in observer.notifications("page")[-1].body
    assert waiting.command("n1")[0].state == "recovered"


def test_no_approval_lifts_observe_mode(make_fleet):
    fleet = make_fleet(modes=[{"runbooks": [POWER_CYCLE], "mode": "observe"}])
    fleet.fail("n1", needs=REBOOT, cured_by=POWER_CYCLE)
    fleet.command("n1", approver="oncall")
    assert fleet.acts == {"n1": [REBOOT]}


def test_a_misspelt_group_is_refused(make_fleet):
    fleet = make_fleet(modes=[{"groups": "rr1", "mode": "observe"}])
    with pytest.raises(BadInput, match=r"modes: .*rr1"):
        validate_inventory(fleet.settings, fleet.inventory)


def test_an_approval_ends_with_a_hold_so_a_node_that_someone_has_switched_off_stays_off(waiting):
    waiting.control.answer(1, ApprovalStatus.GRANTED)
    waiting.script(REBOOT, ends("n1", REBOOT, Reason.BOOT_TIMED_OUT, fenced=True))
    waiting.nodes["n1"].jobs = [Job("job 7")]
    waiting.work()
    waiting.script(POWER_CYCLE, ends("n1", POWER_CYCLE, Reason.HOOK_FAILED, fenced=True))
    waiting.work(after=60)
    assert (waiting.plays[-1].variables["runbook_approved"], waiting.incident().state) == (True, "held")

    waiting.script("investigate", PlayResult(unreachable=True))
    waiting.report("n1")
    waiting.work()
    leave = [waiting.plays[-1].variables[name] for name in ("runbook_approved", "runbook_approved_when_down")]
    assert (waiting.plays[-1].playbook, leave) == (POWER_CYCLE, [False, False])


def test_an_approval_ends_with_the_repair_that_it_was_for(waiting):
    def fail_again(node, phase):
        if phase == "release":
            waiting.nodes[node].needs = REBOOT
            waiting.report(node)

    waiting.control.answer(1, ApprovalStatus.GRANTED)
    waiting.during = fail_again
    waiting.work()
    assert (waiting.acts, waiting.incident().reason) == ({"n1": [REBOOT]}, "approval_needed")


def test_a_sender_cannot_turn_approval_of_a_reboot_into_a_power_cycle(waiting):
    waiting.control.answer(1, ApprovalStatus.GRANTED)
    waiting.script(REBOOT, ends("n1", REBOOT, Reason.JOBS_RUNNING, fenced=True))
    waiting.work()
    waiting.report("n1", runbook="investigate")
    waiting.work()
    waiting.report("n1", runbook=POWER_CYCLE)
    waiting.work()
    assert (waiting.acts, waiting.incident().pending_request.plan) == ({}, [POWER_CYCLE])


def test_a_rejection_also_holds_back_what_would_have_needed_nobody(make_fleet):
    fleet = make_fleet(needs_approval=["restart_job"])
    fleet.break_and_work("n1", needs=REBOOT, has_lost_gpu=True, jobs=[Job("job 7")])
    fleet.control.answer(1, ApprovalStatus.REJECTED)
    fleet.nodes["n1"].jobs = []
    assert (fleet.command("n1")[0].reason, fleet.acts) == ("approval_rejected", {})


def test_what_no_approval_can_allow_is_not_asked_for_again(make_fleet):
    fleet = make_fleet(modes=[{"runbooks": "restart_job", "mode": "observe"}])
    fleet.break_and_work("n1", needs=REBOOT, has_lost_gpu=True, jobs=[Job("job 7")])
    fleet.control.answer(1, ApprovalStatus.GRANTED)
    fleet.work()
    assert (fleet.incident().reason, fleet.incident().pending_request, fleet.acts) == ("observing", None, {})


def test_a_request_that_expires_during_the_release_does_not_hold_the_node(waiting):
    waiting.nodes["n1"].needs, expiry = None, waiting.incident().pending_request.expires_at
    waiting.now = expiry - timedelta(seconds=1)
    waiting.during = lambda *_: setattr(waiting, "now", expiry)
    assert waiting.command("n1")[0].state == "recovered"


def test_a_run_without_approval_may_move_no_job_even_if_it_finds_nothing_left_to_repair(make_fleet):
    fleet = make_fleet()
    fleet.break_and_work("n1", needs=REBOOT)
    fleet.break_and_work("n2")
    allowed = {it.playbook: it.variables.get("runbook_approved_jobs") for it in fleet.plays}
    assert (allowed[REBOOT], allowed[RESET]) == ("none", None)
