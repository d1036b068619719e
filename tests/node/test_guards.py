import os
import time

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions import reset
from ansible_collections.gpu.runbooks.plugins.module_utils.base.probe import ProcessId
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import conclusion, guards, precheck, validation
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import load_ledger, update_ledger
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from tests.support.commands import contents
from tests.support.node import stops


@pytest.mark.parametrize("faults", [[], ["xid13"]])
def test_without_a_fault_nothing_changes_and_it_says_how_to_force(node, faults):
    node.inject(*faults)
    assert node.repair() is Reason.NO_FAULT
    assert "runbook_force=true" in node.message
    assert node.machine.commands == []


def test_a_source_that_cannot_be_read_justifies_nothing(node):
    with node.change() as machine:
        machine.refusals["systemctl show"] = (1, "Failed to connect to bus")
    assert (node.repair(), node.last_run.acts) == (Reason.COULD_NOT_CHECK, False)
    assert node.machine.commands == []


def test_check_mode_decides_the_same_and_writes_nothing(node):
    node.inject("xid119")
    before, run = contents(node.folder), node.new_run()
    precheck.begin(run, precheck.Request(), node.settings, check_mode=True)
    node.inspect(check_mode=True)
    assert run.acts
    assert contents(node.folder) == before


def test_a_gpu_is_found_by_any_of_its_names(node):
    uuid = node.machine.gpus[3].uuid
    for name in ("3", uuid, uuid.upper(), uuid[4:], "0000:5d:00", "00000000:5D:00.0", "5d:00.0"):
        run = node.new_run(force=True)
        precheck.begin(run, precheck.Request(gpu=name), node.settings, check_mode=True)
        assert run.gpu == "0000:5d:00", name


@pytest.mark.parametrize("name", ["8", "-1", "all", "0,1", "GPU-0", "0000:01:00.0"])
def test_a_name_that_is_no_gpu_is_refused(node, name):
    assert node.repair(force=True, gpu=name) is Reason.GPU_NOT_FOUND


def test_an_index_is_refused_while_a_gpu_is_missing(node):
    node.inspect()
    with node.change() as machine:
        del machine.gpus[1]
    assert node.repair(force=True, gpu="3") is Reason.GPU_NOT_FOUND
    assert "may mean another" in node.message


def test_an_index_is_refused_while_only_nvidia_smi_lists_the_gpus(node):
    node.inspect()
    node.snapshot.unread["NVML"] = "Unknown Error"
    with stops(Reason.GPU_NOT_FOUND, "may mean another"):
        guards.resolve_gpu("3", node.snapshot, load_ledger().history, node.settings)


def test_one_run_a_node_and_nobody_probes_it_meanwhile(node):
    node.inject("xid119")
    first = node.begin()
    assert node.repair() is Reason.LEASE_HELD
    with stops(Reason.LEASE_HELD):
        node.inspect()
    assert load_ledger().lease.run == first.id


def test_a_replaced_run_can_change_nothing(node):
    node.inject("xid119")
    orphan = node.fenced()
    with update_ledger() as ledger:
        ledger.lease.expires_at = time.time() - 1
    successor = node.fenced()
    orphan.validated = True
    for step in (
        lambda: node.reset(orphan),
        lambda: node.drain(orphan),
        node.fence(orphan).release,
        lambda: validation.validate(orphan, node.settings),
    ):
        with stops(Reason.LEASE_LOST):
            step()
    conclusion.finish(orphan, Reason.LEASE_LOST, node.settings)
    assert load_ledger().lease.run == successor.id
    assert (node.truth["in_service"], node.truth["actions"]) == (False, [])


def test_a_run_past_its_lease_does_not_fence(node):
    node.inject("xid119")
    run = node.begin()
    run.expires_at = time.time() - 1
    with stops(Reason.LEASE_LOST):
        node.fence(run).apply()


def test_the_stop_switches_work_before_and_during_a_run(node):
    node.inject("xid119")
    switch = node.root / "etc/gpu-runbooks/stop"
    switch.touch()
    assert node.repair() is Reason.STOP_SWITCH
    assert node.truth["in_service"]

    switch.unlink()
    run = node.fenced()
    node.settings.stop = True
    with stops(Reason.STOP_SWITCH, "runbook_stop"):
        node.reset(run)
    assert node.truth["actions"] == []


def test_the_switch_is_read_again_just_before_the_reset(node, monkeypatch):
    node.inject("xid119")
    before, free = node.as_found(), reset._quiesce
    monkeypatch.setattr(reset, "_quiesce", lambda *args: (free(*args), (node.root / "etc/gpu-runbooks/stop").touch()))
    assert node.repair() is Reason.STOP_SWITCH
    assert node.truth["actions"] == []
    assert node.as_found() == before


def test_the_controller_is_refused_unless_allowed(node):
    node.inject("xid119")
    controller = ProcessId(node.machine.boot_id, "", os.getpid(), "")
    assert node.repair(controller=controller) is Reason.IS_CONTROLLER
    assert node.repair(controller=controller, allow_controller=True) is Reason.REPAIRED
