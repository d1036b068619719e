"""Probation by board, the power cap, and the way back after an RMA."""

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions import external, power_cap
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import conclusion, precheck
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from tests.support.commands import contents
from tests.support.node import stops


def next_runbook(node):
    node.inspect()
    return node.last_run.next_runbook


def test_a_relapse_starts_on_the_next_rung_for_that_board_alone_and_only_for_a_while(node):
    node.inject("xid119")
    node.repair()
    node.inject("xid119", gpu=5)
    assert next_runbook(node) == "gpu_reset"
    node.repair()
    node.inject("xid119")
    assert next_runbook(node) == "drain_and_reboot"
    node.settings.probation = 0
    assert next_runbook(node) == "gpu_reset"


def test_a_forced_repair_of_a_healthy_node_starts_no_probation(node):
    node.repair(force=True, gpu="3")
    node.inject("xid119")
    assert next_runbook(node) == "gpu_reset"


def test_the_whole_ladder_and_then_a_new_board_starts_clean(node):
    node.inject("incurable")
    for rung in ("gpu_reset", "drain_and_reboot", "power_cycle"):
        assert (next_runbook(node), node.repair(runbook=rung)) == (rung, Reason.FAULT_PERSISTS)
    assert next_runbook(node) == "rma"
    assert node.repair(runbook="return_to_service") is Reason.FAULT_PERSISTS
    node.inject("board_replaced")
    assert node.repair(runbook="return_to_service") is Reason.RETURNED, node.message
    assert any("is a new board" in step.summary for step in node.last_run.steps)
    assert node.repair(runbook="return_to_service") is Reason.NO_FAULT
    node.inject("xid119")
    assert next_runbook(node) == "gpu_reset"


def test_a_board_that_needs_an_rma_is_not_returned_nor_is_anothers_drain_lifted(node):
    node.inject("remap_failure", "admin_drain")
    assert node.repair(runbook="return_to_service") is Reason.OTHER_FAULT
    node.inject("board_replaced")
    assert node.repair(runbook="return_to_service") is Reason.FOREIGN_FENCE


def test_a_lost_board_is_known_by_the_serial_that_it_had_when_healthy(node):
    node.inspect()
    node.inject("xid79")
    node.inspect()
    assert [(it.serial, it.part_number) for it in node.last_run.suspects] == [("1000000000013", "692-00000-0000-000")]


def cap(node, act, *arguments, force=False, check_mode=False):
    run = node.new_run(force=force, runbook="power_cap")
    try:
        snapshot = precheck.begin(run, precheck.Request(), node.settings, check_mode)
        act(run, snapshot, *arguments, node.settings, check_mode)
    finally:
        conclusion.finish(run, Reason.POWER_LIMIT_SET, node.settings)
    return [gpu.power_limit for gpu in node.machine.gpus[2:5]]


def test_a_cap_is_shown_set_once_remembered_through_a_reset_and_lifted(node):
    node.inject("overheat")
    before = contents(node.folder)
    assert (cap(node, power_cap.apply, 70, check_mode=True), contents(node.folder)) == ([700] * 3, before)
    assert cap(node, power_cap.apply, 70) == [700, 490, 700]
    with stops(Reason.NO_FAULT):
        cap(node, power_cap.apply, 70)
    assert [finding.rule for finding in node.inspect().findings] == ["power_capped"]
    node.repair(force=True, gpu="3")
    assert node.machine.gpus[3].power_limit == 490
    assert cap(node, power_cap.lift, force=True) == [700] * 3
    with stops(Reason.NO_FAULT):
        cap(node, power_cap.lift, force=True)


@pytest.mark.parametrize(
    ("harm", "percent", "reason"),
    [
        (lambda it: it.refusals.update({"nvidia-smi -i": (0, "not supported")}), 70, Reason.CAP_INEFFECTIVE),
        (lambda it: vars(it.gpus[3]).update(heat=140, power_limit=490), 70, Reason.CAP_INEFFECTIVE),
        (lambda it: None, 130, Reason.BAD_SETTING),
    ],
)
def test_a_cap_that_cannot_work_says_so(node, harm, percent, reason):
    node.inject("overheat")
    with node.change() as machine:
        harm(machine)
    with stops(reason):
        cap(node, power_cap.apply, percent)


@pytest.mark.parametrize(("lifted", "watts"), [(False, 490), (True, 700)])
def test_a_reload_that_cannot_read_the_gpus_restores_the_limit_as_we_last_set_it(node, lifted, watts):
    node.inject("overheat")
    cap(node, power_cap.apply, 70)
    if lifted:
        cap(node, power_cap.lift, force=True)
    node.inject("driver_mismatch")
    node.repair(runbook="driver_reload")
    assert node.machine.gpus[3].power_limit == watts


@pytest.mark.parametrize("runbook", ["return_to_service", "maintain"])
def test_no_repair_adopts_what_a_person_began(node, runbook):
    node.inject("xid119", "nhc_drain")
    run = node.fenced(node.new_run(force=True, runbook=runbook))
    node.fence(run).hold("hook_failed")
    assert (node.repair(dead_run=run.id), node.truth["actions"]) == (Reason.FOREIGN_FENCE, [])


def test_maintenance_is_not_begun_under_a_users_process_nor_credited_with_another_change(node):
    node.inject("stray_process")
    run = node.new_run(force=True, runbook="maintain")
    run.change = "a"
    node.fenced(run)
    with stops(Reason.DEVICE_BUSY):
        external.may_act(run, node.settings)
    with node.change() as machine:
        machine.processes.clear()
    node.reload(run)
    other = node.new_run(force=True, runbook="maintain")
    other.change = "b"
    with stops(Reason.OTHER_FAULT, "maintain a is unfinished"):
        node.begin(other, dead_run=run.id)
