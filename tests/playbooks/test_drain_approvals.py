"""A drain moves only the jobs that its approval named, and none once it has been stopped."""

import contextlib
import json
import os
import re
from pathlib import Path

import pytest

from gpu_runbooks.lab.fleet import Lab, Scheduler
from gpu_runbooks.lab.standins import disk
from tests.support.commands import (
    break_node,
    cli,
    hook,
    kill,
    machine,
    playbook,
    playbook_argv,
    run_argv,
    run_incident,
    set_variables,
    start,
    until,
)


def test_an_approval_covers_the_jobs_that_it_named_and_no_other(lab):
    break_node(lab, "xid79", "stuck_job")
    set_variables(lab, runbook_drain_policy="restart")
    assert run_incident(lab)["approvals"][0]["jobs"] == ["job 20001 (trainer, 4 nodes: gpu01,peer[1-3]) is requeued"]
    cli(lab.config, "approve", "1")
    with disk.change(lab.node("gpu01")) as node:
        node.processes[0].can_requeue = False
    incident = run_incident(lab)
    assert (incident["reason"], machine(lab).actions) == ("approval_needed", [])
    assert "is ended for good, since Slurm cannot requeue it" in incident["message"]
    assert "restart_job" not in incident["message"]
    cli(lab.config, "approve", "1")
    assert (run_incident(lab)["state"], machine(lab).actions) == ("recovered", ["job_kill", "reboot"])


def tasks_of(lab):
    """The processes that have this test's home in their environment, as a task's worker does."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            found += [process] * (bytes(lab.folder.parent) in (process / "environ").read_bytes())
    return found


def only_the_watcher_is_left(lab):
    """A detached process, unlike a task or a command, leads no session."""
    with contextlib.suppress(ProcessLookupError):
        return [os.getsid(int(it.name)) == int(it.name) for it in tasks_of(lab)] == [False]


@pytest.mark.parametrize("stopped_by", ["a kill", "a pause"])
def test_a_drain_that_is_stopped_during_the_grace_requeues_nothing(lab, stopped_by):
    break_node(lab, "xid119", "stuck_job")
    set_variables(lab, runbook_drain_policy="restart", runbook_checkpoint_grace=12, runbook_drain_deadline=600)
    started = start(*(playbook_argv(lab, "gpu_reset") if stopped_by == "a kill" else run_argv(lab)))
    until(lambda: machine(lab).is_reserved)
    kill(started) if stopped_by == "a kill" else cli(lab.config, "pause")
    started.wait()
    until(lambda: only_the_watcher_is_left(lab), pause=0.5)
    assert machine(lab).actions == []
    with disk.change(lab.node("gpu01")) as node:
        node.processes = []
    until(lambda: not tasks_of(lab), pause=0.5)


@pytest.mark.parametrize("runbook", ["maintain", "gpu_reset"])
def test_a_sites_tasks_run_on_a_reserved_node(lab, tmp_path, runbook):
    break_node(lab, *["xid119"] * (runbook == "gpu_reset"))
    tasks = hook(tmp_path, "look", {"raw": f"cp '{lab.node('gpu01')}/state.json' '{tmp_path}'"})
    set_variables(lab, **{"runbook_tasks" if runbook == "maintain" else "runbook_before_act": tasks})
    assert playbook(lab, runbook).returncode == 0
    assert (disk.load(tmp_path).is_reserved, machine(lab).is_reserved) == (True, False)


def test_the_repair_of_an_awx_workflow_moves_only_the_jobs_of_its_plan(lab):
    break_node(lab, "xid119", "stuck_job")
    set_variables(lab, runbook_drain_policy="restart", awx_workflow_job_id=7)
    plan = playbook(lab, "remediate", "--check", env={**os.environ, "ANSIBLE_SHOW_CUSTOM_STATS": "1"}).stdout
    assert "job 20001 (trainer, 4 nodes: gpu01,peer[1-3]) is requeued" in plan
    (approved,) = re.findall(r'"runbook_approved_jobs": "[^"]*"', plan)
    break_node(lab, "stuck_job")
    assert "did not say that job 20002" in playbook(lab, "remediate", "-e", f"{{{approved}}}").stdout
    assert machine(lab).actions == []


def test_a_busy_node_returns_from_a_change_that_never_began_with_its_job_and_without_the_sites_hooks(lab, tmp_path):
    break_node(lab, "stuck_job")
    fails = hook(tmp_path, "fails", {"fail": {}})
    playbook(lab, "maintain", "-e", json.dumps({"runbook_tasks": fails, "runbook_drain_wait": 0}))
    set_variables(lab, runbook_validation=fails, runbook_before_drain=fails, runbook_drain_policy="restart")
    done = playbook(lab, "return_to_service")
    assert (done.returncode, "no load test" in done.stdout) == (0, True), done.stdout
    assert (machine(lab).actions, len(machine(lab).processes), machine(lab).drain_reason) == ([], 1, None)


def test_a_node_whose_change_has_failed_is_not_returned_untested_because_someone_uses_it(tmp_path):
    lab = Lab.create(tmp_path / "lab", nodes=1, scheduler=Scheduler("none"))
    set_variables(lab, runbook_tasks=hook(tmp_path, "fails", {"fail": {}}), runbook_drain_wait=0)
    playbook(lab, "maintain")
    lab.inject("gpu01", "stray_process")
    done = playbook(lab, "return_to_service")
    assert (done.returncode != 0, "Waiting for" in done.stdout) == (True, True), done.stdout
