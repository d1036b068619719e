"""The lab's fault table and some combinations, through the command line."""

import pytest

from gpu_runbooks.lab.fleet import Lab
from gpu_runbooks.lab.platforms import Platform
from tests.support.commands import break_node, cli, playbook

ROWS = [
    ([], [], "no_action", True),
    (["xid13"], [], "no_action", True),
    (["xid119"], ["reset"], "recovered", True),
    (["xid119", "long_job"], ["reset"], "recovered", True),
    (["xid119", "stuck_job"], [], "held", False),
    (["xid119", "admin_drain"], [], "held", False),
    (["xid119", "nhc_drain"], ["reset"], "recovered", True),
    (["xid119", "reset_unsupported"], ["reboot"], "recovered", True),
    (["driver_mismatch"], ["reload"], "recovered", True),
    (["driver_hang"], ["reboot"], "recovered", True),
    (["remap_pending"], ["reset"], "recovered", True),
    (["xid79"], ["reboot"], "recovered", True),
    (["xid79_cold"], ["reboot", "power_cycle"], "recovered", True),
    (["xid79", "stuck_job"], ["job_restart", "reboot"], "recovered", True),
    (["unreachable"], ["power_cycle"], "recovered", True),
    (["remap_failure"], [], "held", False),
    (["incurable"], ["reset", "reboot", "power_cycle"], "held", False),
    (["overheat"], ["power_cap"], "mitigated", True),
    (["gpu_absent"], ["reboot"], "recovered", True),
    (["xid79", "reboot_hangs"], ["reboot", "power_cycle"], "recovered", True),
    (["xid119", "overheat"], ["reset", "power_cap"], "mitigated", True),
    (["unreachable", "admin_drain"], [], "held", False),
]


@pytest.mark.parametrize(("faults", "actions", "state", "in_service"), ROWS, ids=["+".join(row[0]) for row in ROWS])
def test_row(lab, faults, actions, state, in_service):
    break_node(lab, *faults)
    reason_before = lab.show()["gpu01"]["drain_reason"]

    status, answer = cli(lab.config, "run", "-", "--yes", payload={"node": "gpu01"})
    truth = lab.show()["gpu01"]
    assert [incident["state"] for incident in answer["incidents"]] == [state], answer
    assert (status, truth["actions"], truth["in_service"]) == (int(state == "held"), actions, in_service)
    assert ("rma" in answer["incidents"][0]["runbooks"]) is (faults in (["remap_failure"], ["incurable"]))
    assert "admin_drain" not in faults or truth["drain_reason"] == reason_before

    _, again = cli(lab.config, "run", "-", "--yes", payload={"node": "gpu01"})
    assert (again["incidents"][0]["id"] == 1) is (state == "held")
    assert (lab.show()["gpu01"]["actions"], lab.show()["gpu01"]["in_service"]) == (actions, in_service)


def test_a_gpu_that_only_slurms_record_knows_of_is_missed(tmp_path):
    lab = Lab.create(tmp_path / "lab", 1, Platform.PCIE_A100)
    break_node(lab, "gpu_absent")
    assert "the driver sees 7 of 8" in playbook(lab, "drain_and_reboot", "--check").stdout
    _, answer = cli(lab.config, "run", "-", "--yes", payload={"node": "gpu01"})
    assert (answer["incidents"][0]["state"], lab.show()["gpu01"]["actions"]) == ("recovered", ["reboot"])
