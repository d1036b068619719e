"""The fleet control commands, on a database that a service has filled."""

from datetime import UTC, datetime

import pytest

from tests.support.fleet import REBOOT
from tests.support.in_process import invoke, status_and_json


@pytest.fixture
def fleet(make_fleet, tmp_path, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "oncall")
    (tmp_path / "hosts").write_text("[gpu_nodes]\nn[1:20]\n")
    (tmp_path / "gpu-runbooks.yml").write_text("inventory: hosts\nstate_dir: state\n")
    fleet = make_fleet()
    fleet.now = datetime.now(UTC)
    return fleet


def shown(*arguments):
    return " ".join(invoke(*arguments).stdout.split())


def test_approve_reject_and_cancel(fleet):
    fleet.break_and_work("n1", "n2", needs=REBOOT)
    assert "drain_and_reboot, power_cycle if need be: pending until" in shown("show", "1")
    assert status_and_json("approve", "1", "--request", "2")[0] == 2
    (approval,) = status_and_json("approve", "1", "--comment", "[red]seen")[1]["incidents"][0]["approvals"]
    assert (approval["status"], approval["approver"]) == ("granted", "oncall")
    assert status_and_json("reject", "2")[1]["incidents"][0]["reason"] == "approval_rejected"
    assert [status_and_json("approve", number)[0] for number in ("1", "2", "3")] == [2, 2, 2]
    assert status_and_json("cancel", "2")[1]["incidents"][0]["state"] == "cancelled"
    fleet.work(after=600)
    assert (fleet.acts, fleet.fenced) == ({"n1": [REBOOT]}, ["n2"])
    assert "[red]seen" in shown("audit", "--node", "n1")


def test_status_names_the_nodes_that_tripped_the_breaker_until_it_is_reset(fleet):
    fleet.break_and_work("n1", "n2", "n3", "n4", "n5")
    assert "OPEN: n1, n2, n3, n4, n5" in shown("status")
    assert [status_and_json("breaker", "reset")[1] for _ in range(2)] == [{"reset": ["fleet"]}, {"reset": []}]


def test_the_emergency_stop_needs_no_working_inventory(fleet, tmp_path):
    (tmp_path / "hosts").write_text("[[[")
    assert status_and_json("pause")[1]["pauses"][0]["scope"] == "fleet"
    fleet.break_and_work("n1")
    assert (fleet.plays, status_and_json("resume")) == ([], (0, {"pauses": []}))


def test_a_rollout_is_started_shown_resumed_and_cancelled(fleet, tmp_path):
    with (tmp_path / "gpu-runbooks.yml").open("a") as settings:
        settings.write("mode: auto\nchanges: {r581: {then: driver_reload}}\n")
    status, answer = status_and_json("rollout", "start", "r581", "n[1-3]", "--max-nodes", "2")
    assert (status, answer["rollouts"][0]["state"]) == (0, "running")
    assert "Rollout 1 of r581 is running: 3 pending" in shown("rollout", "show", "1")
    with fleet.store.writing() as tx:
        tx.rollouts.change(1, state="stopped")
    states = [status_and_json("rollout", it, "1")[1]["rollouts"][0]["state"] for it in ("resume", "cancel")]
    assert (states, status_and_json("rollout", "resume", "1")[0]) == (["running", "cancelled"], 2)
