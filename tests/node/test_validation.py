import json

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import conclusion, lease, rollback, validation
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.inspection import Inspection
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import (
    RollbackItem,
    RollbackKind,
    load_ledger,
)
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis, Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Snapshot
from tests.support.node import stops


def after_reset(node):
    node.inspect()
    node.inject("xid119")
    run = node.fenced()
    node.reset(run)
    return run


def break_fabric_manager(machine):
    machine.services["nvidia-fabricmanager"], machine.refusals["systemctl start"] = "failed", (1, "Job failed.")


@pytest.mark.parametrize(
    ("harm", "reason", "saying"),
    [
        (lambda it: it.log_xid(it.gpus[3], 119, "Timeout"), Reason.FAULT_PERSISTS, "Xid 119"),
        (lambda it: setattr(it.gpus[3], "miscalculates", True), Reason.FAULT_PERSISTS, "wrong answer"),
        (lambda it: setattr(it.gpus[3], "bad_word", True), Reason.FAULT_PERSISTS, "1 wrong word"),
        (lambda it: setattr(it.gpus[3], "memory_speed", 900), Reason.OTHER_FAULT, "900 GB/s, peers 2800"),
        (lambda it: setattr(it.gpus[3], "memory_in_use", 40), Reason.COULD_NOT_CHECK, "59% of its memory is free"),
        (lambda it: it.infiniband.update(mlx5_1="DOWN"), Reason.OTHER_FAULT, "mlx5_1/1 at 0000:41:00 is DOWN"),
        (lambda it: it.gpus[3].dcgm_errors.update(software=4), Reason.FAULT_PERSISTS, "DCGM found"),
        (lambda it: it.gpus[3].dcgm_errors.update(software=48), Reason.COULD_NOT_CHECK, "skipped its software"),
        (lambda it: it.refusals.update({"dcgmi diag": (217, "already running")}), Reason.COULD_NOT_CHECK, "217"),
        (lambda it: setattr(it.gpus[3], "remap_pending", True), Reason.FAULT_PERSISTS, "remap"),
        (lambda it: setattr(it.gpus[3], "lost", True), Reason.FAULT_PERSISTS, "no longer sees"),
        (lambda it: it.gpus[3].nvlinks.pop(), Reason.FAULT_PERSISTS, "17 of 18 NVLinks"),
        (lambda it: setattr(it.gpus[3], "link_width", 8), Reason.OTHER_FAULT, "x8"),
        (lambda it: setattr(it.gpus[6], "miscalculates", True), Reason.OTHER_FAULT, "GPU 6"),
        (break_fabric_manager, Reason.OTHER_FAULT, "Fabric Manager"),
        (lambda it: it.log_xid(it.gpus[6], 199, "something new"), Reason.COULD_NOT_CHECK, "Xid 199"),
        (lambda it: it.refusals.update({"systemctl show": (1, "no bus")}), Reason.COULD_NOT_CHECK, "services"),
    ],
)
def test_each_kind_of_harm_keeps_the_node_out(node, harm, reason, saying):
    run = after_reset(node)
    with node.change() as machine:
        harm(machine)
    with stops(reason, saying):
        validation.validate(run, node.settings)
    assert not run.validated


def test_repairing_one_gpu_does_not_hide_what_another_logged(node):
    node.inject("xid119")
    run = node.fenced(gpu="3")
    with node.change() as machine:
        machine.log_xid(machine.gpus[6], 95, "Uncontained")
    node.reset(run)
    with stops(Reason.OTHER_FAULT, "Xid 95 on GPU 6"):
        validation.validate(run, node.settings)


def test_a_link_that_was_always_narrow_passes(node):
    with node.change() as machine:
        machine.gpus[3].link_width = 8
    run = after_reset(node)
    validation.validate(run, node.settings)
    assert run.validated


def test_an_xid_that_returns_after_a_repair_is_a_new_fault(node):
    node.inject("xid119")
    node.repair()
    assert node.inspect().verdict is Verdict.HEALTHY
    node.inject("xid119")
    assert node.inspect().runbook == "gpu_reset"


@pytest.mark.parametrize("fault", ["xid119", "xid79"])
def test_a_reboot_hides_nothing_and_only_validation_closes_the_fault(node, fault):
    node.inspect()
    node.inject(fault)
    node.inspect()
    node.reboot()
    assert node.inspect().verdict is Verdict.FAULTY
    assert node.repair() is Reason.VALIDATED
    assert node.inspect().verdict is Verdict.HEALTHY
    assert node.truth["actions"] == []


def old_xid(node, wedged=False):
    """As after someone else's reset: the log has the Xid, and the driver asks for nothing."""
    node.inject("xid119")
    with node.change() as machine:
        machine.gpus[3].wedged, machine.gpus[3].recovery_action = wedged, 0


def test_an_old_xid_is_retired_by_a_test_but_only_once(node):
    old_xid(node)
    assert node.repair() is Reason.VALIDATED
    old_xid(node)
    assert node.repair() is Reason.REPAIRED
    assert node.truth["actions"] == ["reset"]


def test_an_old_xid_whose_gpu_fails_the_test_gets_the_reset(node):
    old_xid(node, wedged=True)
    assert node.repair() is Reason.REPAIRED


def test_a_fresh_xid_is_not_retired(node):
    node.settings.xid_stale_after = 600
    old_xid(node)
    assert node.repair() is Reason.REPAIRED


def test_a_gpu_that_cannot_be_tested_does_not_pass_for_having_been(node):
    old_xid(node, wedged=True)
    with node.change() as machine:
        machine.gpus[3].mig = machine.gpus[3].mig_pending = True
    assert node.repair() is Reason.REPAIRED
    assert "no load test on GPU 3" in node.last_run.steps[-2].summary


def test_a_fault_that_the_sites_checks_stir_up_is_the_resets_failure(node):
    run = after_reset(node)
    validation.validate(run, node.settings, final=False)
    assert not run.validated
    node.inject("xid119")
    with stops(Reason.FAULT_PERSISTS):
        validation.validate(run, node.settings)


def test_an_unknown_xid_from_before_the_repair_does_not_keep_the_node_out(node):
    with node.change() as machine:
        machine.log_xid(machine.gpus[5], 199, "something new")
    run = after_reset(node)
    for final in (False, True):
        validation.validate(run, node.settings, final=final)
    assert run.validated


def test_a_reset_does_not_close_a_fault_that_needs_hands(node):
    with node.change() as machine:
        machine.log_xid(machine.gpus[3], 54, "Auxiliary power is not connected")
    node.inject("xid119")
    assert node.repair() is Reason.OTHER_FAULT
    assert "auxiliary power" in node.message
    assert node.repair(force=True) is Reason.VALIDATED
    assert node.truth["actions"] == ["reset"]


def test_errors_that_a_reset_leaves_on_the_counter_call_for_no_second_one(node):
    run = after_reset(node)
    with node.change() as machine:
        machine.gpus[3].ecc_uncorrected = 2
    validation.validate(run, node.settings)
    conclusion.finish(run, Reason.REPAIRED, node.settings)
    assert node.inspect().verdict is Verdict.HEALTHY
    with node.change() as machine:
        machine.gpus[3].ecc_uncorrected = 3
    assert node.inspect().runbook == "gpu_reset"


@pytest.mark.parametrize(
    ("level", "rounds", "proof"),
    [
        ("quick", 8, "DCGM level 1 passed software,"),
        ("standard", 150, "DCGM level 2 passed memory and pcie and software,"),
    ],
)
def test_each_level_has_its_load_and_its_dcgm_level(node, level, rounds, proof):
    node.settings.validation_level = level
    run = after_reset(node)
    assert [trial.rounds for trial in validation.validate(run, node.settings).trials] == [rounds] * 8
    assert proof in run.steps[-1].summary


@pytest.mark.parametrize("without", ["the setting", "the program", "the engine"])
def test_dcgm_is_optional_and_is_not_claimed(node, without):
    node.settings.dcgm = without != "the setting"
    if without == "the program":
        (node.lab.folder / "bin/dcgmi").unlink()
    with node.change() as machine:
        machine.services["nvidia-dcgm"] = "inactive" if without == "the engine" else "active"
    assert node.inspect().findings == []
    run = after_reset(node)
    validation.validate(run, node.settings)
    assert "DCGM" not in run.steps[-1].summary


def test_dcgms_objection_to_persistence_mode_keeps_no_node_out(node):
    with node.change() as machine:
        machine.gpus[0].persistence = False
    run = after_reset(node)
    validation.validate(run, node.settings)
    assert "objects to the node's setup" in run.steps[-1].summary


def test_a_suspect_memory_subsystem_returns_only_through_dcgms_level_3(node):
    node.inject("memory_subsystem")
    assert node.inspect().runbook == "quarantine"
    node.reboot()
    with node.change() as machine:
        machine.gpus[3].ecc_corrected = machine.gpus[3].nvlink_errors = 0
        machine.gpus[3].dcgm_errors["diagnostic"] = 52
    assert node.repair() is Reason.OTHER_FAULT
    assert "diagnostic, error 52" in node.message


def test_an_xid_is_not_taken_for_over_while_the_driver_asks_for_a_reset(node):
    node.inject("xid119")
    assert [fault.retirable for fault in node.inspect().faults if fault.code == 119] == [False]


def test_a_later_inspection_that_proves_nothing_takes_a_pass_back_and_closes_nothing(node):
    run = after_reset(node)
    run.validated = True
    only_one = {"name": "software", "results": [{"entity_id": 0, "status": "Pass"}]}
    with node.change() as machine:
        report = {"DCGM Diagnostic": {"test_categories": [{"tests": [only_one]}]}}
        machine.refusals["dcgmi diag"] = (0, json.dumps(report))
    with stops(Reason.COULD_NOT_CHECK, "software test did not run on"):
        validation.validate(run, node.settings)
    ledger = load_ledger()
    assert (run.validated, bool(ledger.unvalidated), bool(ledger.history.faults)) == (False, True, True)


@pytest.mark.parametrize(("kind", "looks"), [(RollbackKind.SERVICE, 0), (RollbackKind.PERSISTENCE, 1)])
def test_a_healthy_node_does_not_pass_while_its_rollback_is_incomplete(node, kind, looks):
    run, asked = node.new_run(), []
    lease.acquire(run, node.settings, None, None)
    rollback.record(RollbackItem(kind, "anything"), run, node.settings)

    def find_it_healthy(*arguments):
        asked.append(arguments)
        return Inspection(Snapshot(), Diagnosis.of([]))

    with stops(Reason.RESTORE_FAILED):
        validation.validate(run, node.settings, examine=find_it_healthy)
    assert len(asked) == looks
