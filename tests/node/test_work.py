"""Drain policies, jobs that hang on a lost GPU, and restart_job."""

import copy
import time
from dataclasses import replace

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions import fence_step
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import conclusion
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.drain import Drain
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.fence import Fence
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import load_ledger, update_ledger
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from tests.support.fleet import REBOOT
from tests.support.node import drain, restart_job, stops

JOB = "job 20001 (trainer, 4 nodes: gpu01,peer[1-3])"


@pytest.mark.parametrize(("scheduler", "action"), [("slurm", "job_restart"), ("none", "job_kill")])
def test_a_job_on_a_lost_gpu_is_not_waited_for_and_not_ended_without_approval(make_node, scheduler, action):
    node = make_node(scheduler=scheduler)
    node.inject("xid79", "stuck_job")
    node.policy.drain_deadline = 1000
    assert (node.repair(runbook=REBOOT), node.truth["actions"]) == (Reason.APPROVAL_NEEDED, [])
    node.policy.restart_hung_jobs = True
    assert (node.repair(runbook=REBOOT), node.truth["actions"]) == (Reason.REPAIRED, [action, "reboot"])


def test_a_job_on_the_other_gpus_is_still_waited_for(node):
    node.inject("xid79", "stuck_job")
    with node.change() as machine:
        machine.processes[0].minors = [machine.gpus[0].minor]
    node.policy.restart_hung_jobs = True
    assert (node.repair(runbook=REBOOT), node.truth["actions"]) == (Reason.DRAIN_DEADLINE, [])


def test_the_restart_policy_waits_out_its_patience_over_several_runs(node):
    node.inject("xid119", "stuck_job")
    vars(node.policy).update(drain_policy="restart", patience=3600, drain_wait=0, drain_deadline=10**6)
    assert (node.repair("7"), node.truth["actions"]) == (Reason.JOBS_RUNNING, [])
    with update_ledger() as ledger:
        ledger.repair.since -= 3600
    node.policy.drain_wait = 5
    assert (node.repair("7"), node.truth["actions"]) == (Reason.REPAIRED, ["job_restart", "reset"])


def test_a_job_that_cannot_be_requeued_is_named_and_ended_only_if_the_site_says_so(node):
    node.inject("xid119", "stuck_job")
    with node.change() as machine:
        machine.processes[0].can_requeue = False
    node.policy.drain_policy = "restart"
    assert (node.repair(), "cannot requeue it" in node.message) == (Reason.DRAIN_DEADLINE, True)
    node.policy.cancel_jobs, node.policy.drain_deadline = True, 5
    assert (node.repair(), node.truth["actions"]) == (Reason.REPAIRED, ["job_kill", "reset"])


def test_a_stalled_job_is_restarted_once_and_the_node_is_not_fenced(node):
    node.inject("job_stall")
    run = node.begin(node.new_run(runbook="restart_job"))
    restart_job(Fence(node.scheduler, run, node.policy, check_mode=True), "")
    assert node.truth["actions"] == []
    restart_job(node.fence(run), "")
    with stops(Reason.NO_FAULT):
        restart_job(node.fence(run), "")
    assert (node.truth["actions"], node.truth["in_service"]) == (["job_restart"], True)


def test_it_does_not_guess_among_jobs_nor_touch_one_that_is_not_here(node):
    node.inject("stuck_job", "stuck_job")
    with stops(Reason.NO_FAULT):
        node.begin(node.new_run(runbook="restart_job"))
    run = node.begin(node.new_run(force=True, runbook="restart_job"), dead_run=load_ledger().lease.run)
    with stops(Reason.BAD_SETTING, "runbook_job"):
        restart_job(node.fence(run), "")
    with stops(Reason.NO_FAULT):
        restart_job(node.fence(run), "999")
    restart_job(node.fence(run), "20002")
    assert [process.job for process in node.machine.processes] == [20001]


def test_the_restart_policy_alone_does_not_end_a_hung_job_that_cannot_be_requeued(node):
    node.inject("xid79", "stuck_job")
    with node.change() as machine:
        machine.processes[0].can_requeue = False
    node.policy.drain_policy = "restart"
    assert (node.repair(runbook=REBOOT), node.truth["actions"]) == (Reason.APPROVAL_NEEDED, [])
    assert "is ended for good, since Slurm cannot requeue it" in node.message


def to_be_requeued(node, **policy):
    node.inject("xid119", "stuck_job")
    vars(node.policy).update({"drain_policy": "restart", "drain_deadline": 5, **policy})
    return node.fence(node.fenced())


def records(run):
    return [step.summary for step in run.steps if step.phase in ("drain", "act")]


@pytest.mark.parametrize(
    ("can_requeue", "policy", "plan", "record"),
    [
        (True, {}, f"{JOB} is requeued", f"requeued {JOB}"),
        (False, {"cancel_jobs": True}, f"{JOB} is ended for good", f"ended {JOB} for good, since Slurm"),
    ],
)
def test_the_plan_and_the_record_say_what_becomes_of_a_job(node, can_requeue, policy, plan, record):
    fence = to_be_requeued(node, **policy)
    with node.change() as machine:
        machine.processes[0].can_requeue = can_requeue
    dry = replace(fence, run=copy.deepcopy(fence.run), check_mode=True)
    assert (drain(dry), node.truth["actions"], plan in records(dry.run)[0]) == (False, [], True)
    drain(fence)
    assert records(fence.run)[-1].startswith(record)


def test_a_job_that_is_ended_for_good_is_not_called_restarted(node):
    node.inject("job_stall")
    with node.change() as machine:
        machine.processes[0].can_requeue = False
    run = node.begin(node.new_run(runbook="restart_job"))
    with stops(Reason.JOB_NOT_RESTARTED, "runbook_cancel_jobs is off"):
        restart_job(node.fence(run))
    node.policy.cancel_jobs = True
    restart_job(node.fence(run))
    outcome = conclusion.conclude("gpu01", run, {}, "", check_mode=False)
    assert (outcome.reason, node.truth["actions"]) == (Reason.JOB_ENDED, ["job_kill"])
    assert "restarted" not in " ".join(outcome.account)


def test_an_approval_covers_neither_another_job_nor_another_fate(node):
    fence = to_be_requeued(node, cancel_jobs=True)
    Drain(fence).plan()
    node.policy.approved_jobs = fence.run.jobs[0].plan_id
    with node.change() as machine:
        machine.processes[0].can_requeue = False
    with stops(Reason.APPROVAL_NEEDED, "did not say that .* is ended for good"):
        drain(fence)
    with node.change() as machine:
        machine.processes[0].can_requeue = True
    node.inject("stuck_job")
    with stops(Reason.APPROVAL_NEEDED, "did not say that job 20002"):
        drain(fence)
    assert node.truth["actions"] == []


def test_the_task_that_signals_a_job_does_not_requeue_it_and_an_undrain_stops_the_next(node):
    fence = to_be_requeued(node)
    assert (Drain(fence).advance(), node.truth["actions"]) == (True, [])
    with node.change() as machine:
        machine.drain_reason = None
    with stops(Reason.FENCE_LIFTED):
        drain(fence)
    assert node.truth["actions"] == []


def test_the_task_that_waits_out_the_patience_moves_nothing(node):
    fence = to_be_requeued(node, patience=0.5, checkpoint_signal="")
    fence.run.drained_for, fence.run.drain_started_at = 0, time.time() + 1
    assert (Drain(fence).advance(), node.truth["actions"]) == (False, [])
    assert (drain(fence), node.truth["actions"]) == (True, ["job_restart"])


def test_the_last_check_before_an_act_moves_nothing(node):
    fence = to_be_requeued(node, drain_wait=0)
    with stops(Reason.JOBS_RUNNING):
        Drain(fence).require_empty()
    assert node.truth["actions"] == []


@pytest.mark.parametrize("when", ["before it is chosen", "after it is chosen"])
def test_a_job_that_takes_a_stalled_ones_place_is_not_restarted(node, when):
    node.inject("job_stall")
    fence = node.fence(node.begin(node.new_run(runbook="restart_job")))
    if when == "after it is chosen":
        fence_step.choose_job(fence, "")
    node.inject("stuck_job")
    with node.change() as machine:
        del machine.processes[0]
    with stops(Reason.NO_FAULT):
        fence_step.restart_job(fence) if when == "after it is chosen" else restart_job(fence)
    assert node.truth["actions"] == []
