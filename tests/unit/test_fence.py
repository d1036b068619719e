"""The fence's own checks, against a scheduler that can be put in any state. tests/node has it on the lab."""

import contextlib
import time
from dataclasses import replace

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions import fence_step
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.fence import Fence, Policy
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis, Finding, Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Job
from ansible_collections.gpu.runbooks.plugins.module_utils.model.marker import Marker
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.scheduler import NodeState
from tests.support.node import drain, restart_job, stops

JOB = Job("job 1", "1")


class Scheduler:
    effect = "drained"

    def __init__(self):
        self.state, self.calls = NodeState("IDLE", fenced=False, names=["gpu01"]), []
        # What becomes of the node just after the next call that changes it.
        self.then = {}

    def read(self):
        return self.state

    def become(self, **changes):
        self.state = replace(self.state, **changes)

    def fence(self, reason):
        self._change("fence", fenced=True, reason=reason)

    def release(self):
        self._change("release", fenced=False, reason="")

    def reserve(self, seconds):
        return False

    def checkpoint(self, job, signal):
        return False

    def move(self, job):
        self._change("move", work=[])
        return ""

    def _change(self, call, **changes):
        self.calls.append(call)
        self.become(**changes | self.then)
        self.then = {}


@pytest.fixture
def scheduler():
    return Scheduler()


@pytest.fixture
def fence(scheduler):
    run = Run("gpu_reset", "run1", "7", hostname="gpu01", expires_at=time.time() + 600, validated=True)
    return Fence(scheduler, run, Policy(timeout=0.001, drain_wait=0))


@pytest.fixture
def standing(fence, scheduler):
    fence.apply()
    scheduler.calls.clear()
    return fence


def to_be(state):
    return lambda fence: fence_step._STATES[state](fence, "")


@pytest.mark.parametrize("step", ["query", "fenced", "job_chosen"])
def test_another_machines_node_is_left_alone(fence, scheduler, step):
    scheduler.become(names=["gpu07"], work=[replace(JOB)])
    with stops(Reason.BAD_SETTING, "this machine is gpu01"):
        to_be(step)(fence)
    assert scheduler.calls == []


def test_a_node_in_a_state_that_is_not_ours_to_change_is_not_fenced(fence, scheduler):
    scheduler.become(obstacle="it is being powered down")
    with stops(Reason.SCHEDULER_STATE):
        fence.apply()
    assert scheduler.calls == []


def test_a_fence_is_read_back(fence, scheduler):
    scheduler.then = {"fenced": False, "reason": ""}
    with stops(Reason.FENCE_LIFTED):
        fence.apply()
    assert not fence.run.fenced


@pytest.mark.parametrize("step", ["fenced", "drained", "restarting", "driver_restarted", "released"])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"fenced": False, "reason": ""}, Reason.FENCE_LIFTED),
        ({"reason": "PSU swap"}, Reason.FOREIGN_FENCE),
        ({"reason": str(Marker("7", "run2", "repairing", "Xid 119"))}, Reason.LEASE_LOST),
        ({"obstacle": "it is being powered down"}, Reason.SCHEDULER_STATE),
    ],
)
def test_no_step_goes_on_once_the_fence_is_not_this_runs(standing, scheduler, step, change, reason):
    scheduler.become(**change)
    with stops(reason):
        to_be(step)(standing)
    assert scheduler.calls == []


def test_a_later_runs_fence_is_not_marked_as_held(standing, scheduler):
    scheduler.become(reason=str(Marker("7", "run2", "repairing", "Xid 119")))
    assert (standing.hold("lease_lost"), scheduler.calls) == (False, [])


@pytest.mark.parametrize("step", [Fence.release, lambda it: drain(it), lambda it: restart_job(it, "")])
def test_a_run_past_its_lease_neither_releases_nor_moves_work(standing, scheduler, step):
    scheduler.become(work=[replace(JOB)])
    standing.policy.drain_policy, standing.run.expires_at = "restart", time.time() - 1
    with stops(Reason.LEASE_LOST):
        step(standing)
    assert scheduler.calls == []


def test_work_that_has_slipped_in_keeps_the_node_from_restarting(standing, scheduler):
    scheduler.become(work=[replace(JOB)])
    with stops(Reason.JOBS_RUNNING):
        to_be("restarting")(standing)
    assert scheduler.calls == []


@pytest.mark.parametrize("change", [{"responding": False}, {"shortfall": "7 of 8 are allocatable"}])
def test_a_node_that_the_scheduler_could_not_use_is_not_released(standing, scheduler, change):
    scheduler.become(**change)
    with stops(Reason.RELEASE_FAILED):
        standing.release()
    assert scheduler.calls == []


@pytest.mark.parametrize("then", [{"responding": False}, {"fenced": True, "reason": "Low RealMemory"}])
def test_a_release_that_does_not_hold_is_a_failure_and_leaves_a_fence(standing, scheduler, then):
    scheduler.then = then
    with stops(Reason.RELEASE_FAILED, "After its release"):
        standing.release()
    assert scheduler.state.fenced


def test_a_job_that_our_signal_has_ended_is_requeued_even_after_an_undrain(standing, scheduler):
    def ends_of_it(job, signal):
        scheduler.become(work=[], fenced=False, reason="")
        return True

    scheduler.become(work=[replace(JOB)])
    scheduler.checkpoint, standing.policy.drain_policy = ends_of_it, "restart"
    with stops(Reason.FENCE_LIFTED):
        drain(standing)
    assert scheduler.calls == ["move"]


def test_a_job_that_would_come_straight_back_is_named_and_not_moved(standing, scheduler):
    scheduler.become(work=[replace(JOB, why_pinned="it tolerates the cordon")])
    standing.policy.drain_policy = "restart"
    with stops(Reason.JOBS_RUNNING, "job 1: it tolerates the cordon"):
        drain(standing)
    assert scheduler.calls == []


@pytest.mark.parametrize(("runbook", "stage"), [("power_cycle", "repairing"), ("quarantine", "quarantined")])
def test_a_dead_node_that_is_back_in_service_is_fenced_only_by_force(fence, scheduler, runbook, stage):
    fence.run.runbook, fence.run.node_is_down = runbook, True
    with stops(Reason.SSH_DOWN, "hears from it again"):
        fence.apply(stage)
    assert scheduler.calls == []
    fence.run.force = True
    assert fence.apply(stage)


def test_a_dead_node_that_the_scheduler_hears_from_again_keeps_its_power(standing):
    standing.run.node_is_down = True
    with stops(Reason.SSH_DOWN):
        to_be("restarting")(standing)


@pytest.mark.parametrize("rule", ["gpu_count", "xid_119"])
def test_slurms_own_drain_for_a_missing_gpu_is_adopted_only_for_that_fault(fence, scheduler, rule):
    scheduler.become(fenced=True, reason="gres/gpu count reported lower than configured (7 < 8)")
    fence.run.diagnosis = Diagnosis.of([Finding(rule, Verdict.FAULTY, "trouble", rule=rule)])
    with contextlib.nullcontext() if rule == "gpu_count" else stops(Reason.FOREIGN_FENCE):
        fence.apply()
    assert fence.run.fenced is (rule == "gpu_count")
