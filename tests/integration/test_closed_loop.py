"""From a metric, through real Prometheus, Alertmanager and the service, to a node that real Slurm has resumed."""

import json
from datetime import UTC, datetime, timedelta

from gpu_runbooks.settings.service import Alertmanager
from gpu_runbooks.telling.silences import Silences
from tests.support.commands import break_node, machine, until
from tests.support.fleet import REBOOT
from tests.support.prometheus import alertmanager, prometheus, static_job
from tests.support.servers import free_port, http_server
from tests.support.service import configure, serving

HASTY = {"group_wait": "0s", "group_interval": "1s", "repeat_interval": "2s"}
# As most public rules are, so that it never ends.
STICKY = {"groups": [{"name": "gpu", "rules": [{"alert": "GpuXid", "expr": "DCGM_FI_DEV_XID_ERRORS > 0"}]}]}


def states(api):
    return {it["labels"]["Hostname"]: it["status"]["state"] for it in api.get("/alerts").json()}


def test_a_metric_ends_in_a_resumed_node_and_its_stuck_gauge_in_no_second_repair(lab, slurm, tmp_path):
    break_node(lab, "xid119")
    gauge = f'DCGM_FI_DEV_XID_ERRORS{{Hostname="gpu01",UUID="{machine(lab).gpus[3].uuid}",err_code="119"}} 119\n'
    port, job = free_port(), slurm.start_job()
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
        until(lambda: slurm.node()[0] == "draining", 180, pause=0.3)
        until(lambda: states(api) == {"gpu01": "suppressed"}, pause=0.3)
        assert machine(lab).actions == []
        slurm.finish_job()
        assert service.until_settled() == ["recovered"]
        until(lambda: states(api) == {"gpu01": "active"}, pause=0.3)

        def duplicates():
            return next(it for it in service.client.get("/metrics").text.splitlines() if 'fate="duplicate"' in it)

        so_far = duplicates()
        until(lambda: duplicates() != so_far, pause=0.3)
        assert len(service.incidents()) == 1
    assert (slurm.folder / "finished").exists(), f"job {job} did not end by itself"
    assert (slurm.node()[0], machine(lab).actions, machine(lab).healthy) == ("idle", ["reset"], True)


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
            silences.keep_in_step(fleet.inventory)
            first = live()
            assert {name for name, state in states(api).items() if state == "suppressed"} == set(names[:2])
            fleet.now += timedelta(minutes=6)
            silences.keep_in_step(fleet.inventory)
            assert [ends > first[number] for number, ends in live().items()] == [True] * 4

        fleet.during = while_it_is_fenced
        fleet.break_and_work("n1", needs=REBOOT)
        assert (fleet.incident().reason, len(live())) == ("approval_needed", 4)
        silences.keep_in_step(fleet.inventory)
        assert live() == {}
