"""Not every failure of SSH is the node's."""

import time

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.model.marker import Marker
from gpu_runbooks.lab.fleet import Lab, Scheduler
from gpu_runbooks.lab.standins import disk
from gpu_runbooks.lab.standins.system import PASSWORD
from tests.support.commands import break_node, machine, playbook, run_incident, set_variables


def fail_with(lab, tmp_path, *messages):
    """The last message is repeated."""
    (tmp_path / "said").write_text("".join(f"{message}\n" for message in messages))
    ssh = tmp_path / "ssh"
    ssh.write_text(f"#!/bin/sh\ncat >/dev/null\ncd '{tmp_path}'\nhead -1 said >&2\nsed -i '1{{$!d}}' said\nexit 255\n")
    ssh.chmod(0o755)
    set_variables(lab, ansible_ssh_executable=str(ssh), runbook_down_after=0, runbook_boot_timeout=1)


@pytest.mark.parametrize(
    "message",
    [
        "unix_listener: cannot bind to path /root/.ansible/cp/0f3a: No space left on device",
        "fork: Cannot allocate memory",
        "ssh: connect to host gpu01 port 22: Network is unreachable",
        "command-line: line 0: Bad configuration option: controlmastr",
        "root@gpu01: Permission denied (publickey).",
    ],
)
def test_only_a_node_that_is_silent_counts_as_dead(lab, tmp_path, message):
    fail_with(lab, tmp_path, message)
    done = playbook(lab, "power_cycle")
    assert (machine(lab).actions, machine(lab).drain_reason) == ([], None)
    assert "unknown (unreachable)" in done.stdout
    assert message.rstrip(".") in done.stdout


@pytest.mark.parametrize(
    "message",
    [
        "ssh: connect to host gpu01 port 22: No route to host",
        "ssh: connect to host gpu01 port 22: Connection refused",
        "Connection timed out during banner exchange",
        "kex_exchange_identification: read: Connection reset by peer",
        "Timeout, server gpu01 not responding.",
    ],
)
def test_a_silent_node_is_power_cycled_even_if_the_first_try_said_nothing(lab, tmp_path, message):
    break_node(lab, "unreachable")
    fail_with(lab, tmp_path, "", message)
    playbook(lab, "power_cycle")
    assert machine(lab).actions == ["power_cycle"]


def test_a_node_that_only_ssh_cannot_reach_stays_in_service_until_it_can_be_inspected(lab):
    break_node(lab, "ssh_down")
    incident = run_incident(lab, "--yes")
    assert (incident["state"], incident["reason"], incident["runbooks"]) == ("waiting", "ssh_down", [])
    assert "the scheduler hears from the node" in incident["message"]
    assert "gpu02 gets an answer from its SSH server" in incident["message"]
    assert "waiting (ssh_down)" in playbook(lab, "power_cycle").stdout
    break_node(lab, "ssh_back")
    assert (run_incident(lab, "--yes")["state"], machine(lab).commands) == ("no_action", [])


def test_with_no_scheduler_a_jump_host_that_is_down_makes_no_node_dead(tmp_path):
    lab = Lab.create(tmp_path / "lab", 2, scheduler=Scheduler.NONE)
    for node in lab.names:
        break_node(lab, "ssh_down", node=node)
    assert "waiting (ssh_down)" in playbook(lab, "power_cycle").stdout
    assert machine(lab).actions == []


def test_a_dead_node_without_a_bmc_is_fenced(lab):
    break_node(lab, "unreachable")
    set_variables(lab, runbook_bmc={})
    incident = run_incident(lab)
    assert (incident["state"], incident["reason"]) == ("held", "no_bmc")
    assert "] held: no_bmc" in machine(lab).drain_reason


def test_a_dead_node_whose_power_a_killed_run_never_cut_gets_its_power_cycle(lab):
    break_node(lab, "unreachable")
    with disk.change(lab.node("gpu01")) as node:
        node.drain_reason = str(Marker("7", "dead", "restarting", "power_cycle", down_since=int(time.time())))
    set_variables(lab, runbook_boot_timeout=3)
    assert (run_incident(lab, "--yes")["state"], machine(lab).actions) == ("recovered", ["power_cycle"])


def test_a_dead_node_that_the_runner_has_seen_is_not_cycled_through_anothers_bmc(lab):
    run_incident(lab)
    break_node(lab, "unreachable")
    set_variables(lab, runbook_bmc={"protocol": "ipmi", "address": "gpu02-bmc", "username": "a", "password": PASSWORD})
    assert (run_incident(lab, "--yes")["reason"], machine(lab, "gpu02").actions) == ("wrong_bmc", [])
    assert machine(lab).drain_reason
