"""The runbooks that only some machines need, and doctor's predictions, through the command line."""

import pytest

from gpu_runbooks.lab.fleet import Lab, Scheduler
from gpu_runbooks.lab.platforms import Platform
from gpu_runbooks.lab.standins import disk
from tests.support.commands import break_node, cli, contents, machine, playbook, run_incident, set_variables
from tests.support.servers import http_server


@pytest.fixture
def guests(tmp_path):
    return Lab.create(tmp_path / "the lab", 2, Platform.AWS_P5)


@pytest.mark.parametrize(
    ("platform", "scheduler", "fault", "actions"),
    [
        ("gb200", "slurm", "imex_down", ["service_restart"]),
        ("diskless-h100", "none", "xid79", ["reboot"]),
        ("aws-p5", "slurm", "unreachable", ["replace"]),
        ("aws-p5", "none", "remap_failure", ["replace"]),
    ],
)
def test_row(tmp_path, platform, scheduler, fault, actions):
    lab = Lab.create(tmp_path / "lab", 2, Platform(platform), Scheduler(scheduler))
    break_node(lab, fault)
    incident = run_incident(lab, "--yes")
    assert incident["state"] == "recovered", incident
    assert lab.show()["gpu01"] == {"in_service": True, "healthy": True, "drain_reason": None, "actions": actions}


def test_a_replacement_waits_for_approval_and_its_board_is_known_on_another_node(guests):
    break_node(guests, "remap_failure")
    faulty, before = machine(guests).gpus[3], contents(guests.node("gpu01"))
    assert "loses its local disks" in playbook(guests, "replace_node", "--check").stdout
    assert contents(guests.node("gpu01")) == before
    waiting = run_incident(guests)
    assert (waiting["state"], "local disks are lost" in waiting["message"]) == ("waiting", True)
    assert "runbook_allow_replace" in playbook(guests, "remediate", "-e", "runbook_allow_reboot=true").stdout
    assert machine(guests).actions == []
    assert (run_incident(guests, "--yes")["state"], machine(guests).actions) == ("recovered", ["replace"])

    with disk.change(guests.node("gpu02")) as other:
        other.gpus[0].serial = faulty.serial
    assert "given back to the cloud provider" in str(run_incident(guests, node="gpu02")["approvals"])


def test_a_guest_that_comes_back_with_the_same_board_is_held(guests):
    """Its fault does not show after the boot, so only its id gives it away."""
    break_node(guests, "xid119", "same_host")
    done = playbook(guests, "replace_node")
    assert ("(fault_persists)" in done.stdout, "is here again" in done.stdout) == (True, True)
    assert (run_incident(guests, "--yes")["state"], machine(guests).actions) == ("held", ["replace"])


def test_bare_metal_is_not_replaced(lab):
    break_node(lab, "remap_failure")
    assert "(no_provider)" in playbook(lab, "replace_node").stdout
    assert machine(lab).commands == []


def test_doctor_predicts_what_would_stop_each_runbook(tmp_path):
    lab = Lab.create(tmp_path / "lab", 1, Platform.DISKLESS_H100)
    with disk.change(lab.node("gpu01")) as node:
        node.services["telegraf"], node.busy_modules = "active", ["nvidia_drm"]
    with http_server(lambda request: (200, "DCGM_FI_DEV_GPU_TEMP 40, DCGM_FI_DEV_XID_COUNT 0")) as url:
        set_variables(lab, runbook_bmc={}, runbook_exporter_url=url)
        status, answer = cli(lab.config, "doctor")
    problems = {it["name"]: it for it in answer["nodes"]["gpu01"] if it["warning"] or not it["ok"]}
    assert {name: (it["ok"], it["stops"]) for name, it in problems.items()} == {
        "holders": (False, ["gpu_reset", "driver_reload", "drain_and_reboot"]),
        "modules": (True, ["gpu_reset", "driver_reload"]),
        "storage": (True, []),
        "power": (True, ["power_cycle"]),
        "exporter": (False, []),
    }
    assert (status, "DCGM_FI_DEV_XID_COUNT" in problems["exporter"]["detail"]) == (1, True)


def test_doctor_asks_a_guests_provider(guests):
    set_variables(guests, "gpu02", runbook_provider={"type": "role", "role": "no_such_role"})
    checks = cli(guests.config, "doctor")[1]["nodes"]
    assert {node: [it["name"] for it in its if it["warning"] or not it["ok"]] for node, its in checks.items()} == {
        "gpu01": [],
        "gpu02": ["provider"],
    }
    assert machine(guests).actions == []
