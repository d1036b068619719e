"""The fence against a real slurmctld and slurmd."""

import functools
import getpass
import multiprocessing
import os
import pwd
import time

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions.fleet_status import FLEET_STATUS
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.fence import Fence, Policy
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.slurm import Slurm
from tests.support.commands import break_node, execute, machine, playbook, set_variables, until
from tests.support.node import drain, stops


@pytest.fixture
def fence(slurm, monkeypatch):
    slurm.use(monkeypatch)
    run = Run("gpu_reset", "0a1b", "7", expires_at=time.time() + 600, validated=True)
    return Fence(Slurm("gpu01", 20), run, Policy(adopt=["NHC: *", "Kill task failed"], drain_deadline=1, timeout=20))


@pytest.mark.parametrize("suspended", [False, True])
def test_a_job_is_waited_for_and_never_ended(slurm, fence, monkeypatch, suspended):
    job = slurm.start_job()
    if suspended:
        slurm.run("scontrol", "suspend", job)
    monkeypatch.setenv("SQUEUE_USERS", "nobody")
    fence.apply()
    with stops(Reason.DRAIN_DEADLINE, f"job {job} "):
        drain(fence)
    if suspended:
        slurm.run("scontrol", "resume", job)
    slurm.finish_job()
    fence.policy.drain_deadline = 60
    drain(fence)
    assert (slurm.folder / "finished").exists()
    assert slurm.node()[0] == "drained"
    fence.release()
    assert slurm.node()[0] == "idle"


def test_the_blast_radius_names_each_job_its_owner_and_its_nodes(slurm, fence):
    job = slurm.start_job()
    fence.run.hostname = "localhost"
    fence.query()
    slurm.finish_job()
    assert [(it.id, it.owner, it.nodes, it.node_list) for it in fence.run.jobs] == [
        (job, getpass.getuser(), 1, "gpu01")
    ]


@pytest.mark.parametrize("state", ["DRAIN", "DOWN"])
def test_what_a_person_took_out_stays_out(slurm, fence, state):
    slurm.update(f"State={state}", "Reason=new fan [ticket 12] State=IDLE")
    before = slurm.node()
    with stops(Reason.FOREIGN_FENCE, r"new fan \[ticket 12\] State=IDLE\""):
        fence.apply()
    assert slurm.node() == before


@pytest.mark.parametrize(("state", "reason"), [("DRAIN", "NHC: check_gpu: 'bad' [x]"), ("DOWN", "Kill task failed")])
def test_an_adoptable_fence_is_taken_over_and_lifted(slurm, fence, state, reason):
    slurm.update(f"State={state}", f"Reason={reason}")
    fence.apply()
    assert f"was: {reason[:14]}" in slurm.node()[1]
    drain(fence)
    fence.release()
    assert slurm.node()[0] == "idle"


def test_a_node_that_a_person_sets_down_meanwhile_is_not_resumed(slurm, fence):
    fence.apply()
    slurm.update("State=DOWN", "Reason=smoke")
    with stops(Reason.FOREIGN_FENCE):
        fence.release()
    assert slurm.node()[1] == "smoke"


def test_a_persons_resume_cancels(slurm, fence):
    fence.apply()
    slurm.update("State=RESUME")
    with stops(Reason.FENCE_LIFTED):
        drain(fence)


@pytest.mark.parametrize("users_own", [False, True])
def test_a_reservation_keeps_jobs_off_a_node_that_is_undrained_for_the_act(slurm, fence, users_own):
    theirs = ("ReservationName=theirs", "StartTime=now", "Duration=60", "Nodes=gpu01", "Users=root")
    if users_own:
        slurm.run("scontrol", "create", *theirs)
    slurm.update("State=DOWN", "Reason=Kill task failed")
    fence.apply()
    fence.reserve()
    fence.reserve()
    job = slurm.run(
        "sbatch", "--parsable", "--output=/dev/null", *["--reservation=theirs"] * users_own, "--wrap=sleep 5"
    )
    slurm.update("State=RESUME")
    until(lambda: fence.scheduler.read().responding)
    time.sleep(5)
    assert slurm.run("squeue", "--noheader", f"--jobs={job}", "--format=%T") == "PENDING"
    assert fence.unreserve("fence_lifted")
    assert not fence.unreserve("fence_lifted")
    until(lambda: fence.scheduler.read().work)
    assert ("theirs" in slurm.run("scontrol", "show", "reservations")) == users_own
    slurm.run("scancel", job)


def test_a_pending_reboot_is_not_cancelled(slurm, fence):
    slurm.start_job()
    slurm.run("scontrol", "reboot", "gpu01")
    with stops(Reason.SCHEDULER_STATE, "REBOOT_REQUESTED"):
        fence.apply()
    slurm.finish_job()


def test_a_maintenance_reservation_is_respected(slurm, fence):
    slurm.run("scontrol", "create", "res", "start=now", "duration=10", "flags=maint", "nodes=gpu01", "users=root")
    until(lambda: slurm.node()[0].startswith("maint"))
    with stops(Reason.SCHEDULER_STATE, "MAINTENANCE"):
        fence.apply()


def test_maintenance_that_is_planned_during_the_repair_stops_the_release(slurm, fence):
    fence.apply()
    fence.reserve()
    slurm.run("scontrol", "create", "res", "start=now", "duration=10", "flags=maint", "nodes=gpu01", "users=root")
    until(lambda: fence.scheduler.read().obstacle)
    with stops(Reason.SCHEDULER_STATE, "MAINTENANCE"):
        fence.release()


def test_a_node_whose_slurmd_is_dead_ends_fenced(slurm, fence):
    slurm.update("State=DOWN", "Reason=Kill task failed")
    fence.apply()
    slurm.stop("slurmd")
    fence.policy.timeout = 3
    with stops(Reason.RELEASE_FAILED):
        fence.release()
    assert slurm.node()[0].startswith("drain")


def test_an_unknown_node_or_a_dead_controller_is_not_an_idle_node(slurm, fence):
    with stops(Reason.SCHEDULER_UNAVAILABLE, "Invalid node name gpu02"):
        Slurm("gpu02", 20).read()
    slurm.stop("slurmctld")
    with stops(Reason.SCHEDULER_UNAVAILABLE):
        Fence(Slurm("gpu01", 3), fence.run, fence.policy).apply()


def test_through_a_delegate_host(lab, slurm):
    """Over a connection, where the module is shipped and does not run inside Ansible."""
    break_node(lab, "xid119")
    login = lab.folder / "login"
    login.write_text('#!/bin/sh\nfor command; do :; done\nexec /bin/sh -c "$command"\n')
    login.chmod(0o755)
    head = f"head ansible_ssh_executable='{login}' ansible_pipelining=true ansible_python_interpreter=python3\n"
    (lab.folder / "head.ini").write_text(head)
    set_variables(lab, runbook_scheduler_environment=slurm.variables, runbook_scheduler_host="head")
    done = playbook(lab, "gpu_reset", "-i", lab.folder / "head.ini")
    assert "[gpu01 -> head]" in done.stdout
    assert (done.returncode, slurm.node()[0], machine(lab).actions) == (0, "idle", ["reset"]), done.stdout
    assert "gpu-runbooks" not in slurm.run("scontrol", "show", "reservations")


def test_a_job_gets_its_signal_and_its_grace_and_is_then_requeued(slurm, fence):
    job = slurm.start_job(prelude="trap 'touch checkpointed' USR1; touch ready")
    until((slurm.folder / "ready").exists)
    vars(fence.policy).update(drain_policy="restart", checkpoint_grace=3, drain_deadline=60)
    fence.apply()
    assert drain(fence)
    assert (slurm.folder / "checkpointed").exists()
    assert (slurm.run("squeue", "--noheader", f"--jobs={job}", "--format=%T"), slurm.node()[0]) == (
        "PENDING",
        "drained",
    )


def test_a_job_that_forbids_a_requeue_gets_no_signal(slurm, fence):
    job = slurm.start_job("--no-requeue", "--job-name=a Requeue=1")
    fence.policy.drain_policy = "restart"
    fence.apply()
    with stops(Reason.DRAIN_DEADLINE, "cannot requeue"):
        drain(fence)
    assert slurm.run("squeue", "--noheader", f"--jobs={job}", "--format=%T") == "RUNNING"
    slurm.finish_job()


def test_the_fence_outlasts_a_reboot_that_slurm_did_not_order(slurm, fence):
    fence.apply("restarting")
    slurm.feign_reboot()
    assert "] restarting: " in slurm.node()[1]
    fence.release()
    assert slurm.node()[0] == "idle"


def as_nobody():
    """What doctor says of this user, and whether Slurm then lets it drain the node."""
    os.setuid(pwd.getpwnam("nobody").pw_uid)
    problem = Slurm("gpu01", 20).missing_permission()
    return problem, execute("scontrol", "update", "NodeName=gpu01", "State=DRAIN", "Reason=test").returncode == 0


def test_doctor_knows_which_users_may_drain(accounted_slurm, shared_slurms, monkeypatch):
    def may_drain(slurm):
        slurm.folder.chmod(0o755)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            problem, has_drained = pool.apply(as_nobody)
        assert has_drained != ("does not let the user nobody drain" in problem), problem
        return has_drained

    manage = functools.partial(accounted_slurm.run, "sacctmgr", "--immediate")
    assert not may_drain(accounted_slurm)
    manage("add", "user", "nobody", "Account=root", "AdminLevel=Operator")
    assert not may_drain(accounted_slurm)
    manage("modify", "user", "nobody", "set", "AdminLevel=Administrator")
    assert may_drain(accounted_slurm)
    monkeypatch.undo()
    shared_slurms(False).use(monkeypatch)
    assert not may_drain(shared_slurms(False))


def test_a_survey_says_who_has_drained_a_node_and_since_when(each_slurm):
    def ask():
        options = {"scheduler": "slurm", "node": "gpu01", "with_work": False, "timeout": 20}
        return FLEET_STATUS.answer({"run": None, "settings": {}, **options}, False)["fleet_status"]

    each_slurm.run("scontrol", "update", "NodeName=gpu01", "State=DRAIN", "Reason=fan [loud]")
    ((name, out),) = ask()["out"].items()
    assert (name, out["reason"], out["by"], abs(out["since"] - time.time()) < 60) == (
        "gpu01",
        "fan [loud]",
        "root",
        True,
    )
    each_slurm.run("scontrol", "update", "NodeName=gpu01", "State=UNDRAIN")
    each_slurm.start_job()
    # Slurm counts an undrained node as not responding until it has heard from it.
    until(lambda: not ask()["out"])
    assert len(ask()["busy"]) == 1
