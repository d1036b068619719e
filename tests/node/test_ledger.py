"""What the ledger takes in, from whom, and that it lasts."""

import errno
import fcntl
import os
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions import reset, rma_evidence
from ansible_collections.gpu.runbooks.plugins.module_utils.base import host
from ansible_collections.gpu.runbooks.plugins.module_utils.base.probe import ProcessId
from ansible_collections.gpu.runbooks.plugins.module_utils.components import collect
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import (
    inspection,
    lease,
    ledger,
    precheck,
    rollback,
)
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import (
    RollbackItem,
    RollbackKind,
    load_ledger,
    state_file,
    update_ledger,
)
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis
from ansible_collections.gpu.runbooks.plugins.module_utils.model.node_history import Watermark
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Snapshot
from tests.support.node import stops


def leased(node, run=None, dead_run=None):
    run = run or node.new_run()
    lease.acquire(run, node.settings, None, dead_run)
    return run


def test_a_change_is_synced_before_it_takes_the_old_ones_place_and_the_folder_after(node, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda it: synced.append(Path(f"/proc/self/fd/{it}").resolve().name))
    leased(node)
    assert synced == [".ledger.json.new", "gpu-runbooks"]


def test_it_is_not_written_while_another_process_has_it(node, monkeypatch):
    first = leased(node)
    monkeypatch.setattr(ledger, "_LOCK_SECONDS", 0)
    with state_file("ledger.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with stops(Reason.LEDGER_UNUSABLE, "locked"):
            leased(node, dead_run=first.id)


def test_the_epoch_stops_an_earlier_run_of_the_same_name_even_from_restoring(node):
    orphan = leased(node)
    rollback.record(RollbackItem(RollbackKind.SERVICE, "nvidia-dcgm"), orphan, node.settings)
    leased(node, replace(orphan), dead_run=orphan.id)
    with stops(Reason.LEASE_LOST):
        rollback.restore(orphan, node.settings)
    assert node.machine.commands == []


def test_check_mode_stays_off_a_node_under_repair(node):
    leased(node)
    with stops(Reason.LEASE_HELD):
        precheck.begin(node.new_run(), precheck.Request(), node.settings, check_mode=True)


def test_an_inspection_that_a_repair_overtakes_opens_no_fault(node, monkeypatch):
    node.inject("xid119")
    take = collect.take
    monkeypatch.setattr(collect, "take", lambda *given, **more: (take(*given, **more), leased(node))[0])
    assert (node.inspect().runbook, load_ledger().history.faults) == ("gpu_reset", [])


def test_a_faulty_node_is_not_remembered_as_the_healthy_one(node):
    node.inspect()
    with node.change() as machine:
        del machine.gpus[1]
    node.inspect()
    assert len(load_ledger().history.healthy) == 8


def test_a_probe_that_is_stuck_keeps_later_inspections_off_the_driver(node):
    seen = inspection.Inspection(Snapshot(stuck_probes=[ProcessId.of(os.getpid())]), Diagnosis.of([]))
    with update_ledger() as ledger:
        seen.record(ledger, node.settings)
    assert "is stuck in the driver" in node.inspect().summary


def test_a_watermark_of_another_boot_hides_no_xid(node):
    with node.change() as machine, update_ledger() as ledger:
        machine.log_xid(machine.gpus[3], 62, "halted")
        ledger.history.watermarks[machine.gpus[3].pci] = Watermark("the boot before", 10**15)
    assert [fault.code for fault in node.inspect().faults] == [62]


def test_the_evidence_of_the_first_inspection_is_kept_among_the_last_hundred(node):
    node.inject("xid119")
    state_file("evidence").mkdir(parents=True)
    for number in range(100):
        state_file(f"evidence/2000{number:02}.json").touch()
    run = node.begin()
    oldest, *_, newest = kept = sorted(state_file("evidence").iterdir())
    assert (len(kept), oldest.name, newest.name.endswith(f"{run.id}-found.json")) == (100, "200001.json", True)


def test_no_repair_begins_if_its_evidence_cannot_be_kept(node):
    node.inject("xid119")
    state_file("").mkdir(parents=True)
    state_file("evidence").touch()
    assert (node.repair(), node.truth["actions"]) == (Reason.LEDGER_UNUSABLE, [])


BROKEN = ["[]", '{"format": 1, "epoch": null}', '{"format": 1, "lea', '{"format": 2}']


def write_ledger(text):
    state_file("").mkdir(parents=True, exist_ok=True)
    state_file("ledger.json").write_text(text)


@pytest.mark.parametrize("text", ["", "\n", "\0" * 4096], ids=["empty", "blank", "zeros"])
def test_a_ledger_with_nothing_in_it_keeps_no_repair_back(node, text):
    node.inject("xid79")
    write_ledger(text)
    assert (node.repair(runbook="drain_and_reboot"), node.truth["actions"]) == (Reason.REPAIRED, ["reboot"])


@pytest.mark.parametrize("text", BROKEN)
def test_a_faulty_node_is_fenced_although_its_ledger_can_be_neither_used_nor_overwritten(node, text):
    node.inject("xid79")
    write_ledger(text)
    assert node.inspect().runbook == "drain_and_reboot"
    assert (node.repair(runbook="drain_and_reboot"), "ledger.json" in node.message) == (Reason.LEDGER_UNUSABLE, True)
    assert (node.truth["in_service"], node.truth["actions"]) == (False, [])
    assert state_file("ledger.json").read_text() == text


def test_a_faulty_node_whose_disk_is_full_is_fenced(node, monkeypatch):
    def no_room(file, text):
        raise OSError(errno.ENOSPC, "No space left on device")

    node.inject("xid119")
    monkeypatch.setattr(host, "write_durably", no_room)
    assert (node.repair(), node.truth["in_service"], node.truth["actions"]) == (Reason.LEDGER_UNUSABLE, False, [])


def test_with_a_broken_ledger_a_well_node_is_not_called_healthy_and_is_fenced_only_on_an_order(node):
    write_ledger(BROKEN[0])
    with stops(Reason.LEDGER_UNUSABLE):
        node.inspect()
    for run in (node.new_run(force=True), node.new_run(runbook="quarantine")):
        with stops(Reason.LEDGER_UNUSABLE):
            node.begin(run)
    node.fence(node.begin(node.new_run(force=True, runbook="quarantine"))).apply("quarantined")
    assert not node.truth["in_service"]


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("lose", [lambda: shutil.rmtree(state_file("")), lambda: write_ledger("")])
def test_a_ledger_that_is_lost_during_a_repair_leaves_nothing_stopped(node, lose, is_killed):
    node.inject("xid119", "mig")
    before, run = node.as_found(), node.fenced()
    plan = reset.prepare(run, node.settings)
    lose()
    if not is_killed:
        reset.perform(run, plan, node.settings)
    assert node.repair(dead_run=run.id).status.succeeded, node.message
    assert (node.as_found(), node.truth["actions"], node.truth["in_service"]) == (before, ["reset"], True)


def test_a_ledger_that_is_moved_away_between_repairs_is_forgotten(node):
    node.inject("xid119")
    node.repair()
    state_file("ledger.json").unlink()
    assert (load_ledger().attempts, load_ledger().history.healthy) == ([], [])


def test_an_xid_that_was_repaired_does_not_return_with_the_loss_of_the_ledger(node):
    node.inject("xid119")
    assert node.repair() is Reason.REPAIRED
    (node.root / "var/lib/gpu-runbooks/ledger.json").unlink()
    assert (node.repair(), node.truth["actions"]) == (Reason.NO_FAULT, ["reset"])


def test_an_rma_case_gets_the_ledger_although_its_file_was_removed(node):
    node.inject("xid119")
    node.inspect()
    run = node.fenced()
    state_file("ledger.json").unlink()
    bundle, _ = rma_evidence.pack(run, node.snapshot, node.settings)
    with tarfile.open(bundle) as archive:
        assert run.id.encode() in archive.extractfile("ledger.json").read()


@pytest.mark.parametrize(("fault", "reason"), [("incurable", Reason.FAULT_PERSISTS), ("xid119", Reason.VALIDATED)])
def test_a_reset_that_only_the_runner_remembers_is_not_repeated_nor_failed_for_its_old_xid(node, fault, reason):
    node.inject(fault)
    node.repair("7")
    for name in ("var/lib/gpu-runbooks", "run/gpu-runbooks"):
        shutil.rmtree(node.root / name, ignore_errors=True)
    assert (node.repair("7", has_acted=True), node.truth["actions"]) == (reason, ["reset"])
