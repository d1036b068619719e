"""A node that is short of a GPU at its very first look."""

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import inspection
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import load_ledger, state_file
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from tests.support.commands import keep_gpus
from tests.support.fleet import REBOOT


def look(node, scheduler_gpus=None, reported=()):
    run = Run("investigate", scheduler_gpus=scheduler_gpus)
    inspection.investigate(run, node.settings, None, False, reported)
    return run.diagnosis.verdict.value, run.diagnosis.runbook


@pytest.mark.parametrize("absent", [1, 3])
def test_a_baseboard_with_nvswitches_needs_no_record_to_miss_a_gpu(make_node, absent):
    node = make_node(scheduler="none")
    node.inject(*["gpu_absent"] * absent)
    assert (look(node), load_ledger().history.healthy) == (("faulty", REBOOT), [])
    assert (node.repair(runbook=REBOOT), node.truth["actions"]) == (Reason.REPAIRED, ["reboot"])


@pytest.mark.parametrize("count", [1, 2, 4])
def test_a_guest_with_a_share_of_a_baseboard_misses_none(node, count):
    keep_gpus(node.lab, count)
    assert look(node) == ("healthy", None)


def test_the_schedulers_count_is_remembered_for_runs_that_do_not_ask(make_node):
    node = make_node("pcie-a100")
    node.inject("gpu_absent")
    assert [look(node), look(node, 8), look(node)] == [("degraded", None), ("faulty", REBOOT), ("faulty", REBOOT)]


def test_the_inventory_overrules_every_other_count(node):
    node.inject("gpu_absent")
    node.settings.expected_gpus = 7
    assert look(node, 8, ["7"]) == ("healthy", None)


def test_a_scheduler_that_offers_fewer_hides_no_loss(make_node):
    node = make_node("pcie-a100")
    look(node, 6)
    node.inject("gpu_absent")
    assert look(node, 7) == ("faulty", REBOOT)


@pytest.mark.parametrize(("faults", "offered", "verdict"), [(["mig"], 10, "healthy"), ([], 32, "degraded")])
def test_slices_and_replicas_are_not_missing_gpus(make_node, faults, offered, verdict):
    node = make_node("pcie-a100")
    node.inject(*faults)
    assert look(node, offered) == (verdict, None)


def test_slices_do_not_stand_in_for_a_missing_gpu(node):
    node.inject("mig", "gpu_absent", gpu=0)
    node.inject("mig")
    assert look(node, 9) == ("faulty", REBOOT)


@pytest.mark.parametrize("name", [lambda gpu: gpu.uuid, lambda gpu: f"{gpu.pci.upper()}.0", lambda gpu: "7"])
def test_a_node_is_not_healthy_while_an_alert_names_a_gpu_that_it_lacks(make_node, name):
    node = make_node("pcie-a100", "none")
    named = name(node.machine.gpus[7])
    assert look(node, reported=[named]) == ("healthy", None)
    state_file("ledger.json").unlink()
    node.inject("gpu_absent", "gpu_absent", gpu=6)
    assert (look(node, reported=[named]), load_ledger().history.healthy) == (("unknown", None), [])


def test_a_full_baseboard_outweighs_an_alert_about_a_board_that_has_been_replaced(node):
    old = node.machine.gpus[3].uuid
    node.inject("board_replaced")
    assert look(node, reported=[old]) == ("healthy", None)


def test_half_of_a_baseboard_is_missing_if_the_scheduler_has_all_of_it(node):
    node.inject(*["gpu_absent"] * 4)
    assert look(node, 8) == ("faulty", REBOOT)


@pytest.mark.parametrize("reported", [["3", "lost"], ["lost"], ["7"], ["0000:ff:00"]])
def test_seven_gpus_and_an_alert_about_a_lost_one_are_a_fault_until_there_are_eight(make_node, reported):
    node = make_node("pcie-a100", "none")
    node.inject("gpu_absent")
    assert [look(node), look(node, reported=reported), look(node)] == [("degraded", None), *[("faulty", REBOOT)] * 2]
    assert (node.repair(runbook=REBOOT), node.truth["actions"]) == (Reason.REPAIRED, ["reboot"])


@pytest.mark.parametrize(
    ("absent", "scheduler_gpus", "alone", "with_alert"),
    [
        (0, None, "healthy", "healthy"),
        (2, None, "degraded", "unknown"),
        (4, None, "healthy", "unknown"),
        (4, 4, "healthy", "healthy"),
    ],
)
def test_an_index_does_not_clear_an_alert_about_a_lost_gpu(make_node, absent, scheduler_gpus, alone, with_alert):
    node = make_node("pcie-a100")
    node.inject(*["gpu_absent"] * absent)
    assert [look(node, scheduler_gpus, ["3", "lost"])[0], look(node, scheduler_gpus)[0]] == [with_alert, alone]
