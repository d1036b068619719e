"""From a metric, through real Prometheus, Alertmanager and the service, to a node that real Slurm has resumed."""

import json
from datetime import UTC, datetime, timedelta

from gpu_runbooks.notify.silences import Silences
from gpu_runbooks.settings.sections import Alertmanager
from tests.support.commands import machine, set_variables, until
from tests.support.fleet import REBOOT
from tests.support.prometheus import alertmanager, prometheus, static_job
from tests.support.servers import free_port, http_server
from tests.support.service import configure, serving

HASTY = {"group_wait": "0s", "group_interval": "1s", "repeat_interval": "2s"}
# As most public rules are, so that it never ends.
STICKY = {"groups": [{"name": "gpu", "rules": [{"alert": "GpuXid", "expr": "DCGM_FI_DEV_XID_ERRORS > 0"}]}]}
ENDS = {"gpu01": "recovered", "gpu02": "held"}


def states(api):
    return {it["labels"]["Hostname"]: it["status"]["state"] for it in api.get("/alerts").json()}


def test_a_metric_ends_in_a_resumed_node_and_its_stuck_gauge_in_no_second_repair(lab, each_slurm, tmp_path):
    """Both nodes are faulty. gpu01 has an array's last task and a job that forbids a requeue; a person has gpu02."""
    slurm, port, gauge = each_slurm, free_port(), ""
    array, job = slurm.start_array(), slurm.start_job("--nodelist=gpu01", "--no-requeue")
    slurm.update("State=DRAIN", "Reason=new fan", node="gpu02")
    for node in ("gpu01", "gpu02"):
        lab.inject(node, "xid119", 3)
        labels = f'Hostname="{node}",UUID="{machine(lab, node).gpus[3].uuid}",err_code="119"'
        gauge += f"DCGM_FI_DEV_XID_ERRORS{{{labels}}} 119\n"
        moving = {"runbook_drain_policy": "restart", "runbook_drain_deadline": 240, "runbook_drain_wait": 60}
        set_variables(lab, node, runbook_scheduler_environment=slurm.variables, **moving)
    configure(lab, alertmanager={"url": f"http://127.0.0.1:{port}"})
    (tmp_path / "rules.yml").write_text(json.dumps(STICKY))
    with (
        serving(lab) as service,
        alertmanager(tmp_path, port, service.url, **HASTY) as api,
        http_server(lambda request: (200, gauge.encode(), {"Content-Type": "text/plain; version=0.0.4"})) as exporter,
        prometheus(
            tmp_path,
            [static_job("dcgm", exporter)],
            rules=[tmp_path / "rules.yml"],
            alertmanager_port=port,
            flags=["--rules.alert.resend-delay=1s"],
        ),
    ):
        until(lambda: slurm.states(array)[f"{array}_3"] == "PENDING", 180, pause=0.3)
        until(lambda: states(api).get("gpu01") == "suppressed", pause=0.3)
        assert slurm.states(array) == {f"{array}_1": "COMPLETED", f"{array}_2": "RUNNING", f"{array}_3": "PENDING"}
        assert (slurm.node()[0], slurm.states(job), machine(lab).actions) == ("draining", {job: "RUNNING"}, [])
        slurm.finish_job()
        until(lambda: {it["node"]: it["state"] for it in service.incidents()} == ENDS, 240, pause=0.5)
        until(lambda: states(api)["gpu01"] == "active", pause=0.3)

        def duplicates():
            return next(it for it in service.client.get("/metrics").text.splitlines() if 'fate="duplicate"' in it)

        so_far = duplicates()
        until(lambda: duplicates() != so_far, pause=0.3)
        assert len(service.incidents()) == 2
    assert (slurm.states(job), slurm.states(array)[f"{array}_2"]) == ({job: "COMPLETED"}, "COMPLETED")
    assert (machine(lab).actions, machine(lab).healthy, machine(lab, "gpu02").actions) == (["reset"], True, [])
    assert slurm.run("sinfo", "--list-reasons", "--noheader", "--format=%N %E") == "gpu02 new fan"
    assert "gpu-runbooks" not in slurm.run("scontrol", "show", "reservations")
    slurm.run("srun", "--nodelist=gpu01", "--immediate=30", "true")


def test_a_silence_covers_only_its_node_is_renewed_and_ends_when_a_person_is_needed(make_fleet, tmp_path):
    fleet, port = make_fleet(), free_port()
    fleet.now = datetime.now(UTC)
    silences = Silences.of(fleet.store, Alertmanager(url=f"http://127.0.0.1:{port}"))
    names = ["n1", "N1.example.org:9400", "n10", "xn1", "n2"]
    with alertmanager(tmp_path, port, f"http://127.0.0.1:{free_port()}") as api:
        api.post("/alerts", json=[{"labels": {"alertname": "Down", "Hostname": name}} for name in names])

        def live():
            return {it["id"]: it["endsAt"] for it in api.get("/silences").json() if it["status"]["state"] != "expired"}

        def while_it_is_fenced(node, phase):
            silences.sync(fleet.inventory)
            first = live()
            assert {name for name, state in states(api).items() if state == "suppressed"} == set(names[:2])
            fleet.now += timedelta(minutes=6)
            silences.sync(fleet.inventory)
            assert [ends > first[number] for number, ends in live().items()] == [True] * 4

        fleet.during = while_it_is_fenced
        fleet.break_and_work("n1", needs=REBOOT)
        assert (fleet.incident().reason, len(live())) == ("approval_needed", 4)
        silences.sync(fleet.inventory)
        assert live() == {}
