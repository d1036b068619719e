"""A burn-in on one node of three GPUs, in the order of the life cycle."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions import external
from ansible_collections.gpu.runbooks.plugins.module_utils.actions.burn_in import Plan, soak
from ansible_collections.gpu.runbooks.plugins.module_utils.components.nvidia import stress
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import conclusion, validation
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import load_ledger
from ansible_collections.gpu.runbooks.plugins.module_utils.model.load_test import NcclStatus
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason, Stop
from tests.support.commands import keep_gpus

# Seconds of a load that has to end early.
LONG = 120


@pytest.fixture
def node(node):
    keep_gpus(node.lab, 3)
    return node


def burn_in(node, **plan):
    run, failure = node.new_run(runbook="burn_in"), {}
    try:
        node.fenced(run)
        external.accept_visit(run, node.settings)
        soak(run, Plan(**{"seconds": 0.1, **plan}), node.settings)
        validation.validate(run, node.settings)
        node.fence(run).release()
    except Stop as stop:
        failure = stop.as_result()
    node.outcome = conclusion.conclude("gpu01", run, failure, "", check_mode=False)
    conclusion.finish(run, node.outcome.reason, node.settings)
    return node.outcome.reason


def set_gpu(node, **values):
    with node.change() as machine:
        machine.gpus[1] = replace(machine.gpus[1], **values)


def under_load(monkeypatch, event, afterwards=lambda: None):
    """Something happens once the load has begun, and can be over before the node is looked at again."""
    sustain = stress.sustain

    def with_event(gpus, seconds, timeout, watch, pause):
        trials = sustain(gpus, seconds, timeout, lambda: (event(), watch())[1], 0.01)
        afterwards()
        return trials

    monkeypatch.setattr(stress, "sustain", with_event)


def test_a_sound_node_bears_the_whole_load_and_is_released(node):
    assert (burn_in(node, seconds=0.3), node.truth["in_service"]) == (Reason.ACCEPTED, True)
    soak = node.last_run.soak
    assert (soak.seconds >= 0.3, soak.nccl.status, soak.nccl.bus_speed) == (True, NcclStatus.PASSED, 450)
    assert [(gpu.rounds > 0, round(gpu.memory_speed), gpu.temperature) for gpu in soak.gpus] == [(True, 2800, 38)] * 3


@pytest.mark.parametrize(
    ("flaw", "saying", "is_loaded"),
    [
        ({"memory_speed": 2400}, "memory speed 2400 GB/s, peers 2800", True),
        ({"miscalculates": True}, "wrong answer", True),
        ({"wrong_product": True}, "multiprocessor 2 got a BF16 product wrong", True),
        ({"weak_link": "0000:18:00"}, "NVLink copies are far slower", True),
        ({"remap_failed": True}, "Run the rma playbook", False),
    ],
)
def test_a_flawed_gpu_is_rejected_at_once(node, flaw, saying, is_loaded):
    set_gpu(node, **flaw)
    started = time.monotonic()
    assert burn_in(node, seconds=0.1 if flaw.keys() & {"memory_speed", "weak_link"} else LONG) is Reason.TEST_FAILED
    assert (saying in node.outcome.message, node.truth["in_service"]) == (True, False), node.outcome.message
    assert time.monotonic() - started < LONG
    assert (node.last_run.soak is not None) is is_loaded


@pytest.mark.parametrize("platform", ["hgx-h100", "nvlink-v100"])
def test_the_load_has_idle_steps_with_or_without_matrix_products(make_node, monkeypatch, tmp_path, platform):
    monkeypatch.setattr(stress, "_idle_together", (tmp_path / "idled").touch)
    assert burn_in(make_node(platform)) is Reason.ACCEPTED
    assert (tmp_path / "idled").exists()


@pytest.mark.parametrize(("now", "idles"), [(101.0, []), (104.5, []), (104.75, [0.25]), (109.875, [0.125])])
def test_all_gpus_end_their_idle_time_at_the_same_moment(monkeypatch, now, idles):
    slept = []
    monkeypatch.setattr(stress, "time", SimpleNamespace(monotonic=lambda: now, sleep=slept.append))
    stress._idle_together()
    assert slept == idles


def test_heat_that_is_gone_with_the_load_ends_it_and_rejects_the_node(node, monkeypatch):
    under_load(monkeypatch, lambda: set_gpu(node, heat=91), lambda: set_gpu(node, heat=38))
    assert (burn_in(node, seconds=LONG), node.last_run.soak.gpus[1].temperature) == (Reason.TEST_FAILED, 91)
    assert node.last_run.soak.seconds < LONG
    assert {"cooling", "load_throttled"} <= {it.finding.rule for it in load_ledger().history.faults}


def test_errors_that_rise_under_load_reject_the_node_unless_the_site_allows_them(node, monkeypatch):
    under_load(monkeypatch, lambda: set_gpu(node, ecc_corrected=5000))
    assert (burn_in(node), node.last_run.soak.gpus[1].new_errors["ecc_corrected"]) == (Reason.TEST_FAILED, 5000)
    node.settings.rules = {"ecc_rate": "watch"}
    assert burn_in(node) is Reason.ACCEPTED


@pytest.mark.parametrize("reason", [Reason.STOP_SWITCH, Reason.DEVICE_BUSY])
def test_the_stop_switch_or_a_user_ends_the_load(node, monkeypatch, reason):
    stop_file = node.root / "etc/gpu-runbooks/stop"
    under_load(
        monkeypatch, stop_file.touch if reason is Reason.STOP_SWITCH else lambda: node.inject("stuck_job", gpu=0)
    )
    assert (burn_in(node, seconds=LONG), node.truth["in_service"]) == (reason, False)


def test_a_user_who_comes_as_the_load_ends_keeps_nccl_from_starting(node, monkeypatch):
    under_load(monkeypatch, lambda: None, lambda: node.inject("stray_process", gpu=0))
    monkeypatch.setattr(stress, "run_nccl", lambda *_: pytest.fail("NCCL ran beside a user's process"))
    assert (burn_in(node), node.truth["in_service"]) == (Reason.DEVICE_BUSY, False)


@pytest.mark.parametrize(
    ("plan", "refusal", "reason", "status"),
    [
        ({"nccl_test": "absent"}, None, Reason.ACCEPTED, NcclStatus.NOT_RUN),
        ({"nccl_test": "absent", "nccl_required": True}, None, Reason.COULD_NOT_CHECK, NcclStatus.NOT_RUN),
        ({}, (3, "gpu01: Test NCCL failure common.cu:1 'x'"), Reason.TEST_FAILED, NcclStatus.FAILED),
        ({}, (127, "libnccl.so.2: cannot open shared object file"), Reason.COULD_NOT_CHECK, NcclStatus.UNUSABLE),
    ],
)
def test_nccl_counts_where_it_is_installed(node, plan, refusal, reason, status):
    with node.change() as machine:
        machine.refusals = {"all_reduce_perf": refusal} if refusal else {}
    assert (burn_in(node, **plan), node.last_run.soak.nccl.status) == (reason, status)
    assert node.truth["in_service"] is (reason is Reason.ACCEPTED)


def test_no_repair_releases_a_rejected_node_and_its_time_runs_on_until_it_is_accepted(node):
    node.inspect()
    first_seen = load_ledger().arrival.first_seen_at
    set_gpu(node, memory_speed=2400)
    assert (burn_in(node), node.repair()) == (Reason.TEST_FAILED, Reason.FOREIGN_FENCE)
    node.inject("board_replaced", gpu=1)
    assert burn_in(node) is Reason.ACCEPTED
    arrival = load_ledger().arrival
    assert (arrival.first_seen_at, arrival.burn_ins, arrival.accepted_at > first_seen) == (first_seen, 2, True)

    node.inject("board_replaced", gpu=2)
    node.inspect(check_mode=True)
    assert (node.last_run.arrival.accepted_at, node.last_run.arrival.first_seen_at > first_seen) == (None, True)


def test_a_repaired_node_counts_from_its_burn_in_and_has_a_lease_that_outlasts_its_peers(node):
    node.inject("xid119", gpu=0)
    assert node.repair() is Reason.REPAIRED
    now = time.time()
    run = node.begin(replace(node.new_run(runbook="burn_in"), lockstep=7200))
    assert (run.arrival.first_seen_at >= now, run.expires_at >= now + 1800 + 7200) == (True, True)
