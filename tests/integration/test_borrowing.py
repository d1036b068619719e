"""The fence of a deep test against a real slurmctld and slurmd."""

import time

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions.fence_step import borrow
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.fence import Fence, Policy
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.slurm import Slurm
from tests.support.commands import until
from tests.support.node import stops


@pytest.fixture
def new_fence(slurm, monkeypatch):
    slurm.use(monkeypatch)

    def new(run_id="0a1b"):
        run = Run("health_check", run_id, "7", expires_at=time.time() + 600, validated=True)
        return Fence(Slurm("gpu01", 20), run, Policy(adopt=["NHC: *"], timeout=20))

    return new


def test_a_job_that_slips_in_runs_on_and_the_node_takes_more(slurm, new_fence, monkeypatch):
    fence = new_fence()
    drain = fence.scheduler.fence
    monkeypatch.setattr(fence.scheduler, "fence", lambda reason: (slurm.start_job(), drain(reason)))
    with stops(Reason.NOT_IDLE, "began before the fence was up"):
        borrow(fence)
    with stops(Reason.NOT_IDLE, "it runs job"):
        borrow(new_fence("2c3d"))
    slurm.run("sbatch", "--wrap=touch next")
    slurm.finish_job()
    until((slurm.folder / "next").exists, 30)
    assert (slurm.folder / "finished").exists()


def test_the_fence_of_a_killed_test_is_taken_up_and_lifted(slurm, new_fence):
    borrow(new_fence())
    assert slurm.node()[0] == "drained"
    later = new_fence("2c3d")
    borrow(later)
    later.release()
    assert slurm.node()[0] == "idle"


def test_a_reserved_node_is_not_borrowed(slurm, new_fence):
    slurm.run("scontrol", "create", "res", "start=now", "duration=10", "nodes=gpu01", "users=root")
    until(lambda: slurm.node()[0].startswith("res"))
    with stops(Reason.NOT_IDLE, "RESERVED"):
        borrow(new_fence())
