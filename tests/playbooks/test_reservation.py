"""An undrain after the last reading of the fence cannot be noticed in time, so Slurm's reservation keeps jobs off."""

import time

import pytest

from gpu_runbooks.lab.standins import disk
from tests.support.commands import break_node, machine, playbook, set_variables


def refuse(lab, command, complaint):
    with disk.change(lab.node("gpu01")) as node:
        node.refusals[command] = (1, complaint)


def reservations_and(lab, command):
    """The node's changing commands of those two kinds, in order."""
    kinds = {
        "scontrol create": "reserve",
        "update Reservation": "reserve",
        "scontrol delete": "unreserve",
        command: "act",
    }
    lines = [line for line in machine(lab).commands if "+release" not in line]
    return [kind for line in lines for words, kind in kinds.items() if words in line]


@pytest.mark.parametrize(
    ("runbook", "fault", "command"),
    [
        ("gpu_reset", "xid119", "nvidia-smi --gpu-reset"),
        ("driver_reload", "driver_mismatch", "rmmod nvidia_uvm"),
        ("drain_and_reboot", "xid79", "shutdown"),
        ("power_cycle", "xid79_cold", "power cycle"),
    ],
)
def test_the_node_is_reserved_for_the_act_and_no_longer(lab, runbook, fault, command):
    break_node(lab, fault)
    playbook(lab, runbook, "--check")
    assert machine(lab).commands == []
    playbook(lab, runbook)
    assert reservations_and(lab, command) == ["reserve", "act", "unreserve"]
    assert lab.show()["gpu01"]["in_service"]


def test_a_reservation_that_a_killed_run_left_is_renewed_without_a_gap(lab):
    break_node(lab, "xid119")
    with disk.change(lab.node("gpu01")) as node:
        node.reserved_until = time.time() + 300
    playbook(lab, "gpu_reset")
    assert reservations_and(lab, "nvidia-smi --gpu-reset") == ["reserve", "act", "unreserve"]


def test_a_job_is_requeued_only_once_it_could_not_start_here_again(lab):
    break_node(lab, "xid119")
    lab.inject("gpu01", "stuck_job")
    set_variables(lab, runbook_drain_policy="restart", runbook_drain_patience=0, runbook_checkpoint_grace=0)
    playbook(lab, "gpu_reset")
    steps = reservations_and(lab, "scontrol requeue")
    assert set(steps[: steps.index("act")]) == {"reserve"}


def test_a_node_is_not_called_released_while_it_is_reserved(lab):
    break_node(lab, "xid119")
    refuse(lab, "scontrol delete", "Socket timed out on send/recv operation")
    assert "(scheduler_unavailable)" in playbook(lab, "gpu_reset").stdout
    assert machine(lab).drain_reason


def test_it_outlasts_a_run_whose_act_may_still_go_on(lab):
    break_node(lab, "xid79_cold")
    refuse(lab, "ipmitool -I lanplus -H gpu01-bmc -p 623 -U lab -E chassis power cycle", "Timeout")
    assert "(bmc_failed)" in playbook(lab, "power_cycle").stdout
    assert machine(lab).is_reserved


def test_nothing_is_done_if_slurm_refuses_until_the_site_does_without(lab):
    break_node(lab, "xid119")
    refuse(lab, "scontrol create", "Error creating the reservation: Access/permission denied")
    done = playbook(lab, "gpu_reset")
    assert machine(lab).actions == []
    assert "permission denied. Check Slurm, or turn runbook_slurm_reservation off." in done.stdout
    playbook(lab, "gpu_reset", "-e", "runbook_slurm_reservation=false")
    assert (machine(lab).actions, lab.show()["gpu01"]["in_service"]) == (["reset"], True)
