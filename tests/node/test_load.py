"""The load test's matrix products and copies between GPUs, on lab nodes."""

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.components.nvidia import load_checks, stress, tensor
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.policy import Thresholds
from ansible_collections.gpu.runbooks.plugins.module_utils.model.load_test import Products, Trial
from ansible_collections.gpu.runbooks.plugins.module_utils.model.node_history import NodeHistory
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Gpu, Snapshot


@pytest.mark.parametrize(
    ("fault", "saying"),
    [
        ("wrong_product", "multiprocessor 2 got a BF16 product wrong"),
        ("weak_nvlink", "94 GB/s from 0000:18:00 to 0000:5d:00, other pairs 378"),
    ],
)
def test_a_fault_that_only_training_work_shows_keeps_a_repaired_node_out(node, fault, saying):
    node.inject("xid119", fault)
    node.repair()
    assert (saying in node.message, node.truth["in_service"]) == (True, False), node.message


def test_the_result_says_what_ran_and_what_was_left_out(node):
    with node.change() as machine:
        machine.architecture = 7
    node.inject("xid119")
    assert node.repair() is Reason.REPAIRED
    summary = node.last_run.steps[-2].summary
    assert "BF16/FP16/TF32 products agree, copies verified between 28 pairs of GPUs" in summary
    assert summary.endswith("; not run: FP8 products, which need a newer GPU")


@pytest.mark.parametrize("gpus", [1, 8])
def test_nvlink_errors_under_load_are_reported_unless_all_gpus_share_them(node, monkeypatch, gpus):
    run = stress.run

    def with_errors(*arguments):
        with node.change() as machine:
            for gpu in machine.gpus[:gpus]:
                gpu.nvlink_errors += 500
        return run(*arguments)

    monkeypatch.setattr(stress, "run", with_errors)
    node.inject("xid119")
    assert node.repair() is Reason.REPAIRED
    assert ("NVLink errors are rising (500 more under load)" in node.last_run.steps[-2].summary) is (gpus == 1)


def test_among_gpus_that_all_miss_the_hosts_answer_only_the_odd_one_fails():
    trials = [Trial(str(at), products={"BF16": Products(surprise=it)}) for at, it in enumerate("xxy")]
    tensor.compare(trials)
    assert [(it.passed, len(it.left_out)) for it in trials] == [(True, 1), (True, 1), (False, 0)]


def test_slow_matrix_products_are_remarked_on():
    snapshot = Snapshot(gpus=[Gpu(it, it, int(it)) for it in "012"])
    trials = [Trial(str(at), products={"BF16": Products(teraflops=it)}) for at, it in enumerate((600, 300, 560))]
    found = load_checks.check(trials, snapshot, snapshot, NodeHistory(), Thresholds())
    assert [(it.rule, it.gpu) for it in found] == [("load_slow_products", "1")]


@pytest.mark.parametrize(
    ("links", "speed", "blamed"),
    [
        (lambda a, b: ["switch"], lambda a, b: 90 if {a, b} == {"0", "2"} else 370, ["0", "2"]),
        (lambda a, b: ["switch"], lambda a, b: 90 if "1" in (a, b) else 370, ["1"]),
        (lambda a, b: ["switch"], lambda a, b: 90 if a == "3" else 370, ["3"]),
        (lambda a, b: [b] * (1 + ("0" in (a, b))), lambda a, b: 48 if "0" in (a, b) else 24, []),
        (lambda a, b: [], lambda a, b: 3 if "0" in (a, b) else 24, []),
    ],
    ids=["one pair", "one GPU", "one direction", "fewer links by design", "PCIe"],
)
def test_a_pairs_speed_is_compared_with_pairs_that_are_wired_alike(links, speed, blamed):
    others = {one: [it for it in "0123" if it != one] for one in "0123"}
    gpus = [Gpu(a, a, int(a), nvlinks=[link for b in others[a] for link in links(a, b)]) for a in others]
    trials = [Trial(a, peer_speeds={b: speed(a, b) for b in others[a]}) for a in others]
    found = load_checks.check(trials, Snapshot(gpus=gpus), Snapshot(gpus=gpus), NodeHistory(), Thresholds())
    assert [(it.rule, it.gpu) for it in found] == [("load_slow_nvlink", it) for it in blamed]
