"""What is out of service, and since when, whoever did it and however the node came back."""

import json
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest

from gpu_runbooks.engine import handover, reported_runs
from gpu_runbooks.errors import BadInput
from gpu_runbooks.model.approval import ApprovalStatus
from tests.support.shift import on_shift


def used(shift, budget="out_of_service"):
    return shift.status()["scopes"][0][budget]["used"]


@on_shift(nodes=6)
def test_every_node_that_is_out_is_listed_whoever_took_it_out(shift):
    shift.alert("gpu01", "xid79")
    shift.order("gpu02", "quarantine", reason="fan")
    shift.by_hand("gpu03", "quarantine", runbook_force=True, runbook_state_dir="")
    began = shift.store.clock()
    shift.inject("gpu04", "admin_drain")
    shift.inject("gpu05", "unreachable")
    shift.kernel.sleep(50)
    shift.survey()
    out = shift.out()
    assert {node: it["by"] for node, it in out.items()} == {
        "gpu01": "gpu-runbooks",
        "gpu02": "alice",
        "gpu03": "gpu-runbooks",
        "gpu04": "root",
        "gpu05": "the scheduler",
    }
    assert (out["gpu04"]["reason"], out["gpu04"]["since"]) == ("replacing a fan, do not resume", f"{began:%FT%TZ}")
    assert used(shift) == 3
    shift.world.people.undrain("gpu04")
    shift.survey()
    assert [(it.action, it.node) for it in shift.audit("taken_out", "put_back") if it.node == "gpu04"] == [
        *(("taken_out", "gpu04"), ("put_back", "gpu04"))
    ]


@on_shift()
def test_a_scheduler_that_does_not_answer_is_named_and_changes_no_list(shift):
    shift.inject("gpu01", "admin_drain")
    shift.survey()
    shift.world.cluster.slurm_down_until = shift.kernel.now + 100
    shift.survey()
    assert (list(shift.out()), "scontrol" in shift.status()["survey_error"]) == (["gpu01"], True)


@on_shift()
def test_runs_by_hand_reach_the_incidents_the_audit_trail_the_budgets_and_the_report(shift, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "carol")
    shift.inject("gpu01", "xid119")
    shift.inject("gpu02", "incurable")
    for node in ("gpu01", "gpu02", "gpu03"):
        shift.by_hand(node, "gpu_reset")
    shift.by_hand("gpu04", "gpu_reset", runbook_force=True)
    shift.by_hand("gpu02", "drain_and_reboot")
    shift.survey()
    incidents = shift.read(lambda tx: tx.incidents.latest(None))
    assert [(it.node, it.state, it.runbooks) for it in incidents] == [
        ("gpu01", "recovered", ["gpu_reset"]),
        ("gpu02", "held", ["gpu_reset", "drain_and_reboot"]),
    ]
    assert [(it.actor, it.node) for it in shift.audit("ran_by_hand")] == [("carol", f"gpu0{it}") for it in "1242"]
    assert (used(shift), used(shift, "breaker"), shift.out()["gpu02"]["by"]) == (1, 2, "carol")
    assert [(it.fault, it.outcome, it.is_failure) for it in shift.records()] == [
        *(("xid 119", "resolved", True), ("xid 119", "open", True))
    ]
    shift.wait(300)
    assert shift.machine("gpu02").actions == ["reset", "reboot"]


@on_shift()
def test_a_report_counts_once_and_a_bad_one_is_set_aside(shift):
    shift.inject("gpu01", "xid119")
    shift.by_hand("gpu01", "gpu_reset")
    (file,) = (folder := shift.runners.settings.state_dir / "runs").iterdir()
    document = json.loads(file.read_text())
    (folder / "cut.json").write_text(file.read_text()[:99])
    shift.survey()
    reported_runs.record_all(shift.store, [document])
    assert (len(shift.audit("ran_by_hand")), [it.name for it in folder.iterdir()]) == (1, ["cut.bad"])
    for bad in (
        None,
        [],
        {**document, "ended_at": float("inf")},
        {**document, "snapshot": {"gpus": 7}},
        {**document, "format": 2},
    ):
        with pytest.raises(BadInput):
            reported_runs.parse(bad)


@on_shift()
def test_a_report_that_cannot_be_read_yet_is_kept(shift):
    """Root writes the file, and only then gives it to the service's user."""
    shift.inject("gpu01", "xid119")
    shift.by_hand("gpu01", "gpu_reset")
    with mock.patch.object(Path, "read_bytes", side_effect=PermissionError):
        assert not reported_runs.collect(shift.store, shift.runners.settings)
    shift.survey()
    assert len(shift.audit("ran_by_hand")) == 1


@pytest.mark.parametrize("is_paused", [False, True])
@pytest.mark.parametrize("how", ["playbook", "undrain"])
@pytest.mark.parametrize("ending", ["reject", "cancel"])
@on_shift(service={"review_every": 86400})
def test_a_return_is_seen_at_once_with_its_real_time(shift, ending, how, is_paused):
    shift.alert("gpu01", "xid79")
    control = shift.control()
    control.cancel(1) if ending == "cancel" else control.answer(1, ApprovalStatus.REJECTED)
    if is_paused:
        control.pause("fleet", None)
    shift.inject("gpu01", "board_replaced")
    shift.kernel.sleep(5)
    if how == "playbook":
        shift.by_hand("gpu01", "return_to_service")
    else:
        with shift.world.cluster.changing("gpu01", "undrain", by_person=True) as machine:
            machine.drain_reason = None
    back_at = shift.store.clock()
    shift.kernel.sleep(10)
    shift.survey()
    assert abs(shift.incident().returned_at - back_at) < timedelta(seconds=2)
    assert (shift.out(), used(shift), len(shift.records())) == ({}, 0, 1)
    serials = [it.serial for it in shift.read(lambda tx: tx.attempts.latest_snapshot("gpu01")).gpus]
    assert (shift.machine("gpu01").gpus[1].serial in serials) == (how == "playbook" or not is_paused)


@on_shift()
def test_a_repair_after_a_cancel_ends_the_earlier_outage_too(shift):
    shift.alert("gpu01", "xid79")
    shift.control().cancel(1)
    shift.world.people.run_with_yes("gpu01")
    assert (shift.incident(2).state, shift.out()) == ("recovered", {})
    assert abs(shift.incident(2).ended_at - shift.incident(1).returned_at) < timedelta(seconds=1)


@on_shift()
def test_an_alert_that_came_during_a_pause_outlasts_the_return_of_its_held_node(shift):
    shift.order("gpu01", "quarantine", reason="fan")
    shift.control().pause("fleet", None)
    shift.alert("gpu01", "xid119")
    shift.world.people.undrain("gpu01")
    shift.survey()
    assert shift.incident().returned_at
    shift.control().resume(lambda: shift.inventory, None, None)
    shift.wait()
    assert (shift.incident(2).state, shift.machine("gpu01").actions) == ("recovered", ["reset"])


@on_shift()
def test_the_hand_over_says_what_waits_for_whom_and_what_has_changed(shift):
    shift.alert("gpu01", "xid119")
    shift.order("gpu02", "quarantine", reason="fan")
    since = shift.store.clock()
    shift.alert("gpu03", "xid79")
    for _ in range(2):
        shift.control("bob").note("The vendor comes at nine.", incident_id=2)
    view = shift.read(lambda tx: handover.view(tx, since))
    assert [(it["waits_for"], it["what"]) for it in view["waiting"]] == [
        *(("an approver", "Incident 3 on gpu03"), ("a person", "Incident 2 on gpu02"))
    ]
    assert [(it["actor"], it["node"]) for it in view["notes"]] == [("bob", "gpu02")]
    assert ([it["id"] for it in view["incidents"]], view["actions"]) == ([2, 3], [])


@on_shift()
def test_a_repair_by_hand_of_a_node_that_waits_for_approval_is_that_incidents_repair(shift):
    shift.alert("gpu01", "xid79")
    shift.by_hand("gpu01", "drain_and_reboot")
    shift.go_on(2)
    assert (shift.incident().state, shift.incident().pending_request) == ("recovered", None)
    assert [(it.outcome, it.is_failure) for it in shift.records()] == [("resolved", True)]


@on_shift()
def test_an_alert_goes_on_from_a_failed_run_by_hand_and_planned_work_is_no_failure(shift):
    shift.inject("gpu01", "incurable")
    shift.inject("gpu02", "stuck_job")
    shift.by_hand("gpu01", "gpu_reset")
    shift.by_hand("gpu02", "maintain", runbook_then="driver_reload")
    shift.survey()
    shift.alert("gpu01")
    assert (shift.incident().pending_request.plan[0], shift.machine("gpu01").actions) == ("drain_and_reboot", ["reset"])
    assert ([it.node for it in shift.records()], list(shift.out())) == (["gpu01"], ["gpu01", "gpu02"])


@on_shift()
def test_the_hook_for_a_hold_is_due_once_and_waits_for_a_pause(shift):
    shift.alert("gpu01", "xid79")
    shift.control().pause("fleet", None)
    shift.control().answer(1, ApprovalStatus.REJECTED)
    shift.wait()
    assert shift.incident().on_hold_at
    shift.control().resume(lambda: shift.inventory, None, None)
    shift.wait()
    assert (shift.incident().on_hold_at, shift.order("gpu01", "quarantine", reason="x").on_hold_at) == (None, None)


def lose_ledger(shift, node):
    (shift.world.cluster.nodes[node].root / "var/lib/gpu-runbooks/ledger.json").unlink()


@on_shift()
def test_a_fence_that_only_a_lost_ledger_knew_of_is_still_lifted(shift):
    shift.inject("gpu01", "stuck_job")
    shift.by_hand("gpu01", "gpu_reset", runbook_force=True, runbook_drain_wait=0)
    with shift.world.cluster.changing("gpu01") as machine:
        machine.processes = []
    shift.world.cluster.slurm_down_until = shift.kernel.now + 30
    shift.world.people.report("gpu01")
    shift.wait(20)
    lose_ledger(shift, "gpu01")
    shift.wait(200)
    assert (shift.machine("gpu01").drain_reason, shift.machine("gpu01").actions) == (None, [])
