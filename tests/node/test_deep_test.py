"""A health check's deep test on one node, in the order of roles/runbook/tasks/test.yml."""

from dataclasses import replace

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions.fence_step import borrow
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis import ladder
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import conclusion, validation
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import load_ledger, update_ledger
from ansible_collections.gpu.runbooks.plugins.module_utils.model.load_test import Level
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason, Stop


@pytest.fixture(autouse=True)
def short_loads(monkeypatch):
    for level in Level:
        monkeypatch.setattr(level, "load_rounds", 1)


def deep_test(node, before_the_fence=lambda: None, before_the_load=lambda: None):
    run, failure = replace(node.new_run(runbook="health_check"), level="deep"), {}
    try:
        node.begin(run)
        before_the_fence()
        borrow(node.fence(run))
        before_the_load()
        validation.validate(run, node.settings)
        node.fence(run).release()
    except Stop as stop:
        failure = stop.as_result()
    reason = conclusion.conclude("gpu01", run, failure, "", check_mode=False).reason
    conclusion.finish(run, reason, node.settings)
    if run.fenced:
        node.fence(run).hold(reason.value)
    return reason


def kill_a_sweep(node):
    borrow(node.fence(node.begin(node.new_run(runbook="health_check"))))
    with update_ledger() as ledger:
        ledger.lease.expires_at = 0


@pytest.mark.parametrize("scheduler", ["slurm", "none"])
def test_an_idle_node_is_tested_released_and_remembered(make_node, scheduler):
    node = make_node(scheduler=scheduler)
    assert (deep_test(node), node.truth["in_service"], load_ledger().repair) == (Reason.TESTED, True, None)
    node.inspect()
    assert node.last_run.tested_at == load_ledger().tested_at > 0


@pytest.mark.parametrize("fault", ["long_job", "stray_process", "admin_drain", "nhc_drain", "xid119"])
def test_a_node_that_is_not_free_is_left_as_it_is_even_with_take_over(node, fault):
    node.inject(fault)
    node.policy.take_over, before = True, node.truth
    assert (deep_test(node), node.truth, node.machine.commands) == (Reason.NOT_IDLE, before, [])
    assert (load_ledger().repair, load_ledger().tested_at) == (None, None)


def test_a_repair_that_waits_and_a_quarantine_are_left_alone(node):
    run = node.fenced(node.new_run(force=True))
    conclusion.finish(run, Reason.JOBS_RUNNING, node.settings)
    before = node.truth
    assert (deep_test(node), node.truth, load_ledger().repair.run) == (Reason.NOT_IDLE, before, run.id)
    node.fence(run).apply("quarantined")
    with update_ledger() as ledger:
        ledger.repair = None
    before = node.truth
    assert (deep_test(node), node.truth) == (Reason.NOT_IDLE, before)


def test_the_stop_switch_shows_in_the_inspection_and_refuses_the_test(node):
    (node.root / "etc/gpu-runbooks/stop").touch()
    node.inspect()
    assert (node.last_run.hindrance, deep_test(node)) == ("its stop switch is set", Reason.STOP_SWITCH)


def test_the_fence_gives_way_to_a_job_that_slipped_in(node, monkeypatch):
    fence = node.scheduler.fence
    monkeypatch.setattr(node.scheduler, "fence", lambda reason: (node.inject("stuck_job"), fence(reason)))
    assert deep_test(node) is Reason.NOT_IDLE
    assert [line.split()[3] for line in node.machine.commands] == ["State=DRAIN", "State=UNDRAIN"]
    assert (node.truth["in_service"], len(node.machine.processes), load_ledger().repair) == (True, 1, None)


def test_a_drain_that_comes_after_the_inspection_is_not_taken_over(node):
    assert deep_test(node, lambda: node.inject("nhc_drain")) is Reason.NOT_IDLE
    assert node.truth["drain_reason"].startswith("NHC: ")


@pytest.mark.parametrize("reason", [Reason.STOP_SWITCH, Reason.DEVICE_BUSY])
def test_no_load_starts_after_a_stop_switch_or_a_user_that_came_behind_the_fence(node, reason):
    stop_file = node.root / "etc/gpu-runbooks/stop"
    event = stop_file.touch if reason is Reason.STOP_SWITCH else lambda: node.inject("stray_process")
    assert (deep_test(node, before_the_load=event), load_ledger().tested_at) == (reason, None)


def test_a_silent_fault_keeps_the_node_fenced_until_a_repair_cures_it(node):
    node.inject("bad_word")
    assert (deep_test(node), node.truth["in_service"], node.inspect().runbook) == (
        Reason.TEST_FAILED,
        False,
        "gpu_reset",
    )
    assert deep_test(node) is Reason.NOT_IDLE
    with node.change() as machine:
        machine.gpus[3].bad_word = False
    assert (node.repair().status.value, node.truth["in_service"]) == ("recovered", True)


def test_what_only_the_deep_level_shows_is_not_released_by_a_quick_repair(node):
    with node.change() as machine:
        machine.gpus[3].dcgm_errors = {"diagnostic": 9999}
    assert deep_test(node) is Reason.TEST_FAILED
    assert (node.repair().status.succeeded, node.truth["in_service"]) == (False, False)


def test_a_test_that_proves_nothing_holds_the_node_for_the_next_sweep(node):
    with node.change() as machine:
        machine.gpus[3].memory_in_use = 60
    assert (deep_test(node), node.truth["in_service"]) == (Reason.COULD_NOT_CHECK, False)
    with node.change() as machine:
        machine.gpus[3].memory_in_use = 0
    assert (deep_test(node), node.truth["in_service"]) == (Reason.TESTED, True)


def test_after_a_kill_the_next_sweep_or_a_repair_releases_the_node(node):
    kill_a_sweep(node)
    assert (deep_test(node), node.truth["in_service"]) == (Reason.TESTED, True)
    kill_a_sweep(node)
    node.inspect()
    assert node.repair(runbook=ladder.finisher(node.last_run.unfinished)) is Reason.VALIDATED
    assert (node.truth["in_service"], node.truth["actions"]) == (True, [])
