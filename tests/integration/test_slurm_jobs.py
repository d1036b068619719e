"""Reading and moving jobs, on both versions of a real Slurm."""

import getpass
import sys
import threading
import time
from dataclasses import replace

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions.fence_step import FENCE
from ansible_collections.gpu.runbooks.plugins.module_utils.base import host
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.drain import Drain, Mover
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Fate
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.slurm import Slurm
from tests.support.commands import until
from tests.support.node import drain, restart_job, stops
from tests.support.slurm import new_fence

HERE = "--nodelist=gpu01"
TRAPS = "trap 'touch checkpointed' USR1; touch ready"


@pytest.fixture
def slurm(each_slurm):
    return each_slurm


def work(node="gpu01"):
    return Slurm(node, 20).read().work


def restarting(**policy):
    fence = new_fence(**{"drain_policy": "restart", "checkpoint_grace": 10, **policy})
    fence.apply()
    return fence


@pytest.mark.parametrize(("option", "becomes"), [("--requeue", "PENDING"), ("--no-requeue", "CANCELLED")])
def test_moving_an_arrays_last_task_leaves_the_others_alone(slurm, option, becomes):
    job = slurm.start_array(option)
    assert [(it.id, it.key) for it in work()] == [(f"{job}_3", job)]
    drain(restarting(cancel_jobs=True))
    assert slurm.states(job) == {f"{job}_1": "COMPLETED", f"{job}_2": "RUNNING", f"{job}_3": becomes}
    assert [it.restarts for it in work("gpu02")] == [0]


def test_a_heterogeneous_job_is_named_whole_and_moved_from_a_later_components_node(slurm):
    job = slurm.start_job("--nodelist=gpu02", "--gpus=8", ":", HERE, "--gpus=2", prelude=TRAPS)
    until((slurm.folder / "ready").exists)
    (found,) = work()
    assert found.label == f"job {job}+1 ({getpass.getuser()}, 2 nodes: gpu02,gpu01)"
    assert (found.nodes, found.gpus, found.gpus_here, found.uses([], 4)) == (2, 10, 2, False)
    restart_job(new_fence(checkpoint_grace=2), found.id)
    assert (slurm.folder / "checkpointed").exists()
    until(lambda: slurm.states(job) == {f"{job}+0": "PENDING", f"{job}+1": "PENDING"})


@pytest.mark.parametrize(
    ("options", "gpus", "here"),
    [
        ("--gpus=8", 8, 8),
        ("--gpus-per-task=2 --ntasks=4", 8, 8),
        ("--exclusive --gres=gpu:1", 8, 8),
        ("--exclusive", 8, 8),
        ("--nodes=2 --gres=gpu:3", 6, 3),
        ("--ntasks=1", None, 0),
    ],
)
def test_gpus_are_counted_from_the_allocation(slurm, options, gpus, here):
    slurm.start_job(HERE, *options.split())
    assert [(it.gpus, it.gpus_here, it.uses([], 8)) for it in work()] == [(gpus, here, here == 8)]
    assert Slurm("gpu01", 20).read().gpus == 8


def test_an_owners_text_passes_for_no_field(slurm):
    forged = "a|b\n   Requeue=1 Restarts=7\n   JOB_GRES=gpu:8\n     Nodes=gpu01 CPU_IDs=0 Mem=1 GRES=gpu:8(IDX:0-7)\n"
    slurm.start_job(HERE, "--gpus=1", "--no-requeue", f"--job-name={forged}", f"--comment={forged}")
    assert [(it.gpus, it.restarts, it.why_lost) for it in work()] == [(1, 0, "Slurm cannot requeue it")]


def test_jobs_without_gpus_cost_no_more_commands(slurm, monkeypatch):
    slurm.start_job(HERE, "--array=1-4")
    first, run, commands = work(), host.run, []
    monkeypatch.setattr(host, "run", lambda argv, timeout: commands.append(argv) or run(argv, timeout))
    assert (work(), len(first), len(commands)) == (first, 4, 4)


@pytest.mark.parametrize("ends", ["by itself", "cancelled after our signal"])
def test_a_job_that_has_ended_meanwhile_is_not_run_again(slurm, ends):
    job, client = slurm.start_job(HERE), Slurm("gpu01", 20)
    (found,) = client.read().work
    found.fate, found.is_signalled = Fate.REQUEUE, ends != "by itself"
    if found.is_signalled:
        slurm.run("scancel", job)
    else:
        slurm.finish_job()
        until(lambda: not work())
    state = "CANCELLED" if found.is_signalled else "COMPLETED"
    assert (client.move(found), slurm.states(job)) == (f"it is {state} already", {job: state})


@pytest.mark.parametrize("signal", ["TERM", "KILL"])
def test_a_job_that_dies_of_the_signal_is_requeued(slurm, signal):
    job = slurm.start_job(HERE, prelude="touch ready")
    until((slurm.folder / "ready").exists)
    drain(restarting(checkpoint_signal=signal))
    assert slurm.states(job) == {job: "PENDING"}


def test_the_next_run_requeues_a_job_that_the_signal_of_a_killed_one_has_ended(slurm, monkeypatch):
    survivor = slurm.start_job(HERE, prelude=TRAPS)
    ended = slurm.start_job(HERE, prelude="touch set")
    until(lambda: (slurm.folder / "ready").exists() and (slurm.folder / "set").exists())
    fence = replace(restarting(checkpoint_grace=3), node="gpu01")
    monkeypatch.setattr(Mover, "_requeue_any_ended", sys.exit)
    with pytest.raises(SystemExit):
        drain(fence)
    until(lambda: slurm.states(ended) == {ended: "FAILED"})
    query = {"state": "query", "scheduler": "slurm", "node": "gpu01", "subject": "", "policy": {}}
    FENCE.answer({"run": None, "settings": None, **query}, check_mode=False)
    assert (slurm.states(survivor), slurm.states(ended)) == ({survivor: "RUNNING"}, {ended: "PENDING"})


def test_an_undrain_during_the_grace_spares_a_running_job_and_one_that_our_signal_ended_is_requeued(slurm):
    survivor = slurm.start_job(HERE, prelude=TRAPS)
    ended = slurm.start_job(HERE, prelude="trap 'until [ -e undrained ]; do sleep 0.1; done; exit 3' USR1; touch set")
    until(lambda: (slurm.folder / "ready").exists() and (slurm.folder / "set").exists())

    def undrain():
        until((slurm.folder / "checkpointed").exists)
        slurm.update("State=RESUME")
        (slurm.folder / "undrained").touch()

    person = threading.Thread(target=undrain)
    person.start()
    with stops(Reason.FENCE_LIFTED):
        drain(restarting(checkpoint_grace=5))
    person.join()
    assert (slurm.states(survivor), slurm.states(ended)) == ({survivor: "RUNNING"}, {ended: "PENDING"})


def test_after_a_pause_a_job_whose_checkpoint_outlasts_the_grace_is_requeued_once_it_exits(slurm):
    late = slurm.start_job(HERE, prelude="trap 'until [ -e late ]; do sleep 0.1; done; exit 0' USR1; touch set")
    survivor, cancelled = (slurm.start_job(HERE, prelude=f"{TRAPS}{number}") for number in (1, 2))
    until(lambda: all((slurm.folder / name).exists() for name in ("set", "ready1", "ready2")))
    # The first round only signals, and a paused run has no second.
    Drain(restarting(checkpoint_grace=4)).advance()
    assert slurm.states(late) == {late: "RUNNING"}
    assert host.run(["scancel", cancelled], 20).ok
    until(lambda: slurm.states(cancelled) == {cancelled: "CANCELLED"})
    (slurm.folder / "late").touch()
    until(lambda: slurm.states(late) == {late: "PENDING"})
    assert slurm.states(survivor) | slurm.states(cancelled) == {survivor: "RUNNING", cancelled: "CANCELLED"}


def test_a_signalled_job_that_goes_on_is_not_interrupted_when_the_watch_ends(slurm):
    job = slurm.start_job(HERE)
    (found,) = work()
    Slurm("gpu01", 20).requeue_on_exit([replace(found, fate=Fate.REQUEUE, is_signalled=True)], time.time() + 0.5)
    assert slurm.states(job) == {job: "RUNNING"}


def test_the_next_run_takes_over_from_a_watcher_that_was_killed_and_retries_a_failed_requeue(slurm, monkeypatch):
    job = slurm.start_job(HERE, prelude="trap 'until [ -e late ]; do sleep 0.1; done; exit 0' USR1; touch set")
    until((slurm.folder / "set").exists)
    fence, run, failed = replace(restarting(checkpoint_grace=2), node="gpu01"), host.run, []

    def fail_the_first_requeue(argv, timeout):
        if "requeue" in argv and not failed:
            failed.append(argv)
            return host.Command(argv, None, "")
        return run(argv, timeout)

    monkeypatch.setattr(host, "detach", lambda work: None)
    Drain(fence).advance()
    (slurm.folder / "late").touch()
    until(lambda: slurm.states(job)[job] in ("COMPLETED", "FAILED"), seconds=20)
    monkeypatch.setattr(host, "detach", lambda work: work())
    monkeypatch.setattr(host, "run", fail_the_first_requeue)
    Mover(fence, "restore").recover()
    assert (slurm.states(job), len(failed)) == ({job: "PENDING"}, 1)
