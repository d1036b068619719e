"""Kills, replicas, a full disk and a database that is down; judged by the lab's own records."""

import os
from contextlib import suppress
from pathlib import Path

import pytest

from gpu_runbooks.lab.standins import disk
from tests.support.awx import awx_server
from tests.support.commands import break_node, machine, set_variables, until
from tests.support.postgresql import PASSWORD
from tests.support.service import alert, configure, serving

UNSHARE = ["unshare", *(["--map-root-user"] if os.geteuid() else [])]
# No other process can see whether this one lives, and a kill takes all that it has started.
ON_ANOTHER_MACHINE = [*UNSHARE, "--pid", "--fork", "--kill-child", "--mount-proc"]


def break_slowly(lab, node="gpu01"):
    break_node(lab, "xid119", node=node)
    # Far longer than any test, so that a takeover cannot be a wait for the lease to run out.
    set_variables(lab, node, runbook_lease_time=3600)
    with disk.change(lab.node(node)) as its:
        its.delays["nvidia-smi --gpu-reset"] = 3


def is_being_reset(lab, node="gpu01"):
    return "nvidia_drm" not in machine(lab, node).modules


def assert_repaired_once(lab, node="gpu01"):
    assert lab.show()[node] == {"in_service": True, "healthy": True, "drain_reason": None, "actions": ["reset"]}
    assert set(machine(lab, node).services.values()) == {"active"}


def test_a_repair_outlasts_kills_at_each_stage(lab):
    break_slowly(lab)
    with serving(lab) as service:
        service.send(alert("gpu01"))
        for has_come_to in (lambda: True, lambda: machine(lab).drain_reason, lambda: is_being_reset(lab)):
            until(has_come_to, 180)
            service.kill()
            service.start()
        assert service.send(alert("gpu01"))["duplicates"] == 1
        assert service.until_settled() == ["recovered"]
    assert_repaired_once(lab)


@pytest.mark.parametrize("either_database", ["postgresql"], indirect=True)
@pytest.mark.usefixtures("either_database")
def test_two_replicas_share_the_work_and_one_takes_over_from_the_other(lab):
    configure(lab, service={"workers": 1, "takeover_after": 15})
    for node in lab.names:
        break_slowly(lab, node)
    with serving(lab, wrapper=ON_ANOTHER_MACHINE) as first:
        first.send(alert("gpu01"))
        until(lambda: any(it.get("action") == "started" for it in first.entries()))
        with serving(lab) as second:
            assert second.send(alert("gpu01"))["duplicates"] == 1
            first.send(alert("gpu02"))
            until(lambda: machine(lab).actions, 180)
            first.kill()
            assert second.until_settled() == ["recovered", "recovered"]
    started = [[it["node"] for it in each.entries() if it.get("action") == "started"] for each in (first, second)]
    assert (set(started[0]), set(started[1])) == ({"gpu01"}, {"gpu01", "gpu02"})
    for node in lab.names:
        assert_repaired_once(lab, node)


def test_sigterm_lets_an_act_finish_and_stops_a_drain(lab):
    configure(lab, service={"drain_wait": 600, "stop_grace": 200})
    break_slowly(lab)
    break_node(lab, "xid119", "stuck_job", node="gpu02")
    set_variables(lab, "gpu02", runbook_drain_deadline=600, runbook_lease_time=3600)
    with serving(lab) as service:
        service.send(alert("gpu02"))
        until(lambda: machine(lab, "gpu02").drain_reason, 180)
        service.send(alert("gpu01"))
        until(lambda: is_being_reset(lab), 180)
        service.process.terminate()
        assert service.process.wait(240) == 0
    assert_repaired_once(lab)
    assert (machine(lab, "gpu02").actions, lab.show()["gpu02"]["in_service"]) == ([], False)
    assert any(it.get("node") == "gpu02" and "gpu_reset: stopped" in it["message"] for it in service.entries())
    # This ends the drain's wait, which has outlived its playbook.
    with disk.change(lab.node("gpu02")) as node:
        node.drain_reason = None


def test_an_awx_job_is_found_again_after_a_kill(lab, tmp_path):
    break_slowly(lab)
    with awx_server(tmp_path, lab) as awx:
        awx.add_to(lab.config)
        with serving(lab) as service:
            service.send(alert("gpu01"))
            until(lambda: machine(lab).drain_reason, 180)
            service.kill()
            service.start()
            assert service.until_settled() == ["recovered"]
        assert [(job.playbook, job.status) for job in awx.jobs if job.playbook != "fleet_status"] == [
            ("investigate", "successful"),
            ("gpu_reset", "successful"),
        ]
    assert_repaired_once(lab)


def test_a_full_disk_gives_503_until_there_is_room(lab):
    state = lab.folder / "state"
    small_disk = [*UNSHARE, "--mount", "sh", "-c", 'mount -t tmpfs -o size=2m none "$0" && exec "$@"', state]
    with serving(lab, wrapper=small_disk) as service:
        filler = Path(f"/proc/{service.process.pid}/root{state}/filler")
        with suppress(OSError):
            filler.write_bytes(bytes(3 * 1024**2))
        assert service.client.get("/healthz").status_code == 503
        assert "gpu_runbooks_database_up 0.0" in service.client.get("/metrics").text
        assert service.client.post("/api/v1/alertmanager", json=alert("gpu01")).status_code == 503
        filler.unlink()
        assert service.client.get("/healthz").status_code == 200
        assert service.send(alert("gpu01"))["stored"] == 1
        assert service.until_settled() == ["no_action"]


def test_a_database_that_is_down_gives_503_and_a_repair_outlasts_it(lab, postgresql):
    configure(lab, database_url=postgresql.new_database())
    break_slowly(lab)
    with serving(lab) as service:
        service.send(alert("gpu01"))
        until(lambda: is_being_reset(lab), 180)
        postgresql.stop()
        try:
            assert service.client.post("/api/v1/alertmanager", json=alert("gpu02")).status_code == 503
            assert service.client.get("/healthz").status_code == 503
            assert "gpu_runbooks_database_up 0.0" in service.client.get("/metrics").text
            until(lambda: lab.show()["gpu01"]["in_service"], 180)
        finally:
            postgresql.start()
        assert service.until_settled() == ["recovered"]
    assert_repaired_once(lab)
    assert PASSWORD not in service.log.read_text()
