"""Drain policies, jobs that hang on a lost GPU, and restart_job."""

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.base.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.repair import ledger
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.fence import Fence
from tests.support.node import restart_job, stops

REBOOT = "drain_and_reboot"


@pytest.mark.parametrize(("scheduler", "action"), [("slurm", "job_restart"), ("none", "job_kill")])
def test_a_job_on_a_lost_gpu_is_not_waited_for_and_not_ended_without_leave(make_node, scheduler, action):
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
    with ledger.update() as book:
        book.repair.since -= 3600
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
    run = node.begin(node.new_run(force=True, runbook="restart_job"), dead_run=ledger.load().lease.run)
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
