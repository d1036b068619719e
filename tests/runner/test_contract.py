"""The lab's fault table and some combinations, through the command line."""

import pytest

from gpu_runbooks.lab.fleet import Lab
from gpu_runbooks.lab.platforms import Platform
from gpu_runbooks.settings import load
from gpu_runbooks.store.database import Store
from gpu_runbooks.store.tables import notices
from tests.support.commands import break_node, cli, hook, playbook, run_incident, set_variables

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
    (["infiniband_down"], [], "held", False),
    (["infiniband_flapping"], [], "held", False),
    (["nvme_failed"], [], "held", False),
    (["dimm_uncorrected"], [], "held", False),
    (["dimm_corrected"], [], "no_action", True),
    (["xid119", "overheat"], ["reset", "power_cap"], "mitigated", True),
    (["unreachable", "admin_drain"], [], "held", False),
]
# One row for each action, and for each kind of hold.
REPEATED = [
    *([it] for it in ("xid119", "driver_mismatch", "xid79_cold", "overheat", "incurable", "nvme_failed")),
    *(["xid119", it] for it in ("stuck_job", "admin_drain")),
]


@pytest.mark.parametrize(("faults", "actions", "state", "in_service"), ROWS, ids=["+".join(row[0]) for row in ROWS])
def test_row(lab, tmp_path, faults, actions, state, in_service):
    break_node(lab, *faults)
    holds = tmp_path / "holds"
    if faults in REPEATED:
        told = {"raw": f"echo {{{{ runbook_outcome.reason }}}} >> {holds}", "delegate_to": "localhost"}
        set_variables(lab, runbook_on_hold=hook(tmp_path, "hold", told))
    reason_before = lab.show()["gpu01"]["drain_reason"]

    status, answer = cli(lab.config, "run", "-", "--yes", payload={"node": "gpu01"})
    truth = lab.show()["gpu01"]
    assert [incident["state"] for incident in answer["incidents"]] == [state], answer
    assert (status, truth["actions"], truth["in_service"]) == (int(state == "held"), actions, in_service)
    assert ("rma" in answer["incidents"][0]["runbooks"]) is (state == "held" and len(faults) == 1)
    assert "admin_drain" not in faults or truth["drain_reason"] == reason_before

    if faults in REPEATED:
        _, again = cli(lab.config, "run", "-", "--yes", payload={"node": "gpu01"})
        assert (again["incidents"][0]["id"] == 1) is (state == "held")
        assert (lab.show()["gpu01"]["actions"], lab.show()["gpu01"]["in_service"]) == (actions, in_service)
        assert (holds.exists() and holds.read_text().split()) == (
            state == "held" and [answer["incidents"][0]["reason"]]
        )


def test_a_gpu_that_only_slurms_record_knows_of_is_missed(tmp_path):
    lab = Lab.create(tmp_path / "lab", 1, Platform.PCIE_A100)
    break_node(lab, "gpu_absent")
    assert "the driver sees 7 of 8" in playbook(lab, "drain_and_reboot", "--check").stdout
    _, answer = cli(lab.config, "run", "-", "--yes", payload={"node": "gpu01"})
    assert (answer["incidents"][0]["state"], lab.show()["gpu01"]["actions"]) == ("recovered", ["reboot"])


def test_a_file_servers_outage_gives_one_page_and_no_fence(lab):
    lab.inject("gpu01", "file_server_down")
    status, answer = cli(lab.config, "run", "-", "--yes", payload=[{"node": it} for it in lab.names])
    assert (status, [it["reason"] for it in answer["incidents"]]) == (0, ["degraded"] * 2), answer
    assert [(it["in_service"], it["actions"]) for it in lab.show().values()] == [(True, [])] * 2
    with Store.for_reading(load(lab.config)).reading() as tx:
        (page,) = tx.outbox.connection.execute(notices.select()).all()
    assert (page.tier, "/home from files01:/home is hung" in page.body) == ("page", True)


def test_a_mount_that_hangs_only_here_is_repaired_although_the_ledger_is_lost(lab):
    break_node(lab, "mount_hung")
    assert run_incident(lab)["reason"] == "approval_needed"
    (lab.node("gpu01") / "root/var/lib/gpu-runbooks/ledger.json").unlink()
    cli(lab.config, "run", "-", "--yes", payload={"node": "gpu01"})
    assert [lab.show()["gpu01"][it] for it in ("actions", "healthy", "in_service")] == [["reboot"], True, True]


def test_several_nodes_are_diagnosed_at_once_with_what_differs(lab):
    break_node(lab, "nvme_failed", "slow_clock", node="gpu02")
    status, answer = cli(lab.config, "diagnose", "gpu[01-02]")
    assert (status, [(it["node"], it["verdict"]) for it in answer["nodes"]]) == (
        1,
        [("gpu01", "healthy"), ("gpu02", "faulty")],
    )
    assert {(it["component"], it["rule"]) for it in answer["nodes"][1]["findings"]} == {
        ("disk", "drive_lost"),
        ("gpu", "slow_clock"),
    }
    assert answer["differences"] == {"disks": {"NVMe 2/2 up": ["gpu01"], "NVMe 1/1 up": ["gpu02"]}}
    assert [cli(lab.config, "diagnose", it)[0] for it in ("gpu[01-03]", "gpu[01-", "gpu[2-1]", "gpu[1-99999999]")] == [
        2
    ] * 4
