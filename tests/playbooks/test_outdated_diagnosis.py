"""The node changes, or the run is killed, between the choice of a repair and its end."""

import subprocess

import pytest

from gpu_runbooks.lab.standins import disk, slurm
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


def hang(lab, hangs=True):
    with disk.change(lab.node("gpu01")) as node:
        node.reachable = not hangs


def test_an_approved_power_cycle_gives_way_to_a_reset_when_the_node_answers_again(lab):
    break_node(lab, "xid119")
    hang(lab)
    incident = run_incident(lab)
    assert incident["approvals"][0]["evidence"][1:4] == [
        "the scheduler does not hear from the node",
        "a BMC that could not be matched to the node says that the power is on",
        "its neighbour gpu02 gets no answer from it",
    ]
    assert machine(lab).drain_reason
    hang(lab, False)
    status, answer = cli(lab.config, "run", "-", "--yes", payload={"node": "gpu01"})
    assert (status, machine(lab).actions, lab.show()["gpu01"]["in_service"]) == (0, ["reset"], True), answer


def test_remediate_does_not_power_cycle_a_node_that_has_missed_only_its_inspection(lab):
    break_node(lab, "xid119")
    set_variables(lab, runbook_down_after=60)
    hang(lab)
    argv = playbook_argv(lab, "remediate", "-e", "runbook_allow_reboot=true")
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as play:
        assert any(b"Choose the repair" in line for line in play.stdout)
        hang(lab, False)
        assert b"(wrong_runbook)" in play.stdout.read()
    assert (machine(lab).actions, lab.show()["gpu01"]["in_service"]) == ([], True)


def test_remediate_finishes_a_repair_before_it_caps_a_hot_gpu(lab, tmp_path):
    break_node(lab, "xid119")
    outage = slurm.outage_file(lab.folder)
    set_variables(lab, runbook_validation=hook(tmp_path, "outage", {"raw": f"echo > '{outage}'"}))
    assert "unknown (scheduler_unavailable)" in playbook(lab, "remediate").stdout
    outage.unlink()
    set_variables(lab)
    break_node(lab, "overheat")
    done = playbook(lab, "remediate")
    assert (machine(lab).actions, lab.show()["gpu01"]["in_service"]) == (["reset"], True), done.stdout
    playbook(lab, "remediate")
    assert machine(lab).actions == ["reset", "power_cap"]


@pytest.mark.parametrize(
    ("fault", "actions"), [("reboot_hangs", ["reset", "reboot", "power_cycle"]), ("unreachable", ["power_cycle"])]
)
def test_a_dead_nodes_power_is_not_cut_again_after_a_kill(lab, fault, actions):
    break_node(lab, "incurable", fault)
    first = start(*run_argv(lab, "--yes"))
    until(lambda: "power_cycle" in machine(lab).actions, pause=0.01)
    kill(first)
    incident = run_incident(lab, "--yes")
    assert (machine(lab).actions, incident["state"], incident["runbooks"][-1]) == (actions, "held", "rma"), incident


def test_remediate_releases_a_node_that_its_killed_run_has_power_cycled(lab):
    break_node(lab, "unreachable")
    first = start(*playbook_argv(lab, "remediate", "-e", "runbook_allow_reboot=true"))
    until(lambda: machine(lab).actions, pause=0.01)
    kill(first)
    done = playbook(lab, "remediate")
    assert (machine(lab).actions, lab.show()["gpu01"]["in_service"]) == (["power_cycle"], True), done.stdout
