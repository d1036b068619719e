"""Kernel messages other than Xids, and kernel crashes, on a lab node."""

import os
import time

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.base import host
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import conclusion
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from tests.support.node import write


def log(node, *lines, ago=0):
    with node.change() as machine:
        for line in lines:
            machine.log_earlier(ago, line)


@pytest.mark.parametrize(("state", "expected"), [("D", ["driver_stuck"]), ("S", ["driver_was_stuck"])])
def test_a_blocked_task_counts_only_while_it_waits(node, monkeypatch, state, expected):
    log(node, "INFO: task python:77 blocked for more than 120 seconds.", " uvm_ioctl+0x1/0x2 [nvidia_uvm]", ago=3600)
    read = host.read
    monkeypatch.setattr(host, "read", lambda it: f"77 (a) D b) {state} 1" if "/proc/77/" in str(it) else read(it))
    assert node.fired_rules() == expected


TIMEOUT = "mlx5_core 0000:41:00.0: ACCESS_REG(0x805) timeout. Will cause a leak of a command resource"


@pytest.mark.parametrize(
    ("line", "ago", "expected"),
    [
        (TIMEOUT, 5, ["adapter_hung"]),
        (TIMEOUT, 3600, ["adapter_recovered"]),
        ("mlx5_core 0000:41:01.4: poll_health:971:(pid 0): Fatal error 3 detected", 5, []),
        ("nvme nvme1: controller is down; will reset: CSTS=0x3", 5, ["drive_timeout"]),
        ("nvme nvme9: Device not ready; aborting reset", 5, []),
        ("critical medium error, dev sdz, sector 8", 5, []),
        ("critical medium error, dev sdq, sector 8", 5, []),
        ("critical medium error, dev sda, sector 8", 5, ["drive_unreadable"]),
    ],
)
def test_a_message_is_read_with_what_the_node_shows_now(node, line, ago, expected):
    log(node, line, ago=ago)
    write(node, {"sys/class/nvme/nvme9/transport": "tcp", "sys/block/sdz/removable": 1, "sys/block/sda/removable": 0})
    assert node.fired_rules() == expected


@pytest.mark.parametrize(("ago", "actions"), [(5, ["reset"]), (3600, [])])
def test_a_request_for_a_reset_that_names_no_gpu(node, ago, actions):
    log(node, "NVRM: Assertion failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062) returned from x", ago=ago)
    node.repair()
    assert (node.truth["actions"], node.truth["in_service"], node.fired_rules()) == (actions, True, [])


def crash(node, name, ago):
    write(node, {f"var/crash/{name}/vmcore-dmesg.txt": "", f"var/crash/{name}/vmcore": ""})
    for file in (node.root / "var/crash" / name).iterdir():
        os.utime(file, (time.time() - ago,) * 2)


def test_one_crash_counts_once_and_other_nodes_crashes_not_at_all(node):
    crash(node, "10.0.0.17-first", 7200)
    os.utime(node.root / "var/crash/10.0.0.17-first/vmcore")
    write(node, {"var/lib/systemd/pstore/7451/dmesg.txt": ""})
    assert node.fired_rules() == ["crash"]
    crash(node, "10.0.0.44-second", 100)
    write(node, {"proc/mounts": "files01:/crash /var/crash nfs4 rw 0 0"})
    assert node.fired_rules() == ["crash"]
    (node.root / "var/lib/systemd/pstore/7451/dmesg.txt").unlink()
    assert node.fired_rules() == []


def test_a_reboot_is_noted_and_only_repeated_crashes_fence(node):
    crash(node, "last-month", 30 * 86400)
    assert node.fired_rules() == []
    node.reboot()
    assert (node.fired_rules(), node.fired_rules(), node.inspect().verdict.value) == (
        ["rebooted"],
        ["rebooted"],
        "healthy",
    )
    crash(node, "first", 7200)
    assert (node.fired_rules(), node.inspect().verdict.value) == (["crash"], "degraded")
    crash(node, "second", 100)
    assert node.inspect().runbook == "quarantine"
    conclusion.finish(node.fenced(node.new_run(runbook="quarantine")), Reason.QUARANTINED, node.settings)
    assert node.repair(runbook="return_to_service") is Reason.RETURNED
    node.reboot()
    assert node.fired_rules() == ["rebooted"]


@pytest.mark.parametrize(
    ("fault", "runbook", "actions"),
    [
        ("driver_stuck", "drain_and_reboot", ["reboot"]),
        ("driver_crashed", "drain_and_reboot", ["reboot"]),
        ("reset_required", "gpu_reset", ["reset"]),
    ],
)
def test_a_drivers_fault_with_no_xid_is_drained_and_repaired(node, fault, runbook, actions):
    node.inject(fault)
    assert node.slurm_check().is_drained
    assert (node.inspect().runbook, node.repair(runbook=runbook)) == (runbook, Reason.REPAIRED)
    assert (node.truth["actions"], node.truth["healthy"], node.fired_rules()) == (actions, True, [])
