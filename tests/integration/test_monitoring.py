"""deploy_monitoring.yml on a throw-away host, with real apt, Prometheus and Alertmanager."""

import json
import time

import pytest
import yaml

from ansible_collections.gpu.runbooks.plugins.module_utils.evidence import services
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import Lease, Ledger
from ansible_collections.gpu.runbooks.plugins.plugin_utils import monitoring
from tests.support import monitored_host
from tests.support.commands import ROOT, execute, until
from tests.support.dashboards import DASHBOARDS
from tests.support.servers import free_port

PROMETHEUS, ALERTMANAGER = "/etc/prometheus/prometheus.yml", "/etc/prometheus/alertmanager.yml"
TOKEN = "/etc/prometheus/gpu-runbooks/token"
HOOK = "/usr/local/sbin/job-map"


@pytest.fixture
def site(tmp_path):
    with monitored_host.site(tmp_path) as made:
        yield made


def test_a_fault_on_a_node_reaches_the_service_and_the_site_keeps_its_own(site):
    host = site.host
    before = {path: host.run("cat", path) for path in (PROMETHEUS, ALERTMANAGER)}
    site.play(
        dcgm_exporter_slurm_hooks=[HOOK],
        monitoring_grafana_data_source=f"http://127.0.0.1:{site.ports['prometheus']}",
        monitoring_tier_receivers={"digest": "audit"},
    )

    assert "'--collect-interval=10000', '--xid-count-window-size=300000'" in site.get("exporter", "/metrics").text
    counters = (ROOT / "roles/dcgm_exporter/files/counters.csv").read_text()
    assert host.run("cat", "/etc/dcgm-exporter/gpu-runbooks.csv") == counters
    # It only warns of a directive that it does not know.
    assert "nvidia" not in host.run("systemd-analyze", "verify", "nvidia-dcgm-exporter.service")
    started = host.run("find", "/run", "-maxdepth", 1, "-name", "*.enabled", "-printf", "%f\n").split()
    assert {name.partition(".")[0] for name in started} == {"nvidia-dcgm", "nvidia-dcgm-exporter"}
    assert {name.partition(".")[0] for name in started} <= set(services.stoppable([]))

    assert {path: monitoring.removed(host.run("cat", path)) for path in before} == before
    assert host.run("stat", "--format=%a %U:%G", ALERTMANAGER, TOKEN) == "640 root:prometheus\n440 root:prometheus\n"
    for labels, receivers in (
        (["alertname=GpuLost", "fault=gpu_lost", "tier=page"], "gpu-runbooks,people"),
        (["alertname=GpuEccCreeping", "tier=digest"], "gpu-runbooks,audit"),
        (["alertname=NvidiaGpuMissing"], "gpu-runbooks,people"),
        (["alertname=DiskFull", "tier=digest"], "people"),
        (["alertname=DiskFull", "team=storage"], "audit"),
    ):
        routed = host.run("amtool", "config", "routes", "test", f"--config.file={ALERTMANAGER}", *labels)
        assert routed.splitlines()[0] == receivers

    (provider,) = yaml.safe_load(host.run("cat", "/etc/grafana/provisioning/dashboards/gpu-runbooks.yml"))["providers"]
    assert {name: json.loads(host.run("cat", f"{provider['options']['path']}/{name}.json")) for name in DASHBOARDS} == (
        DASHBOARDS
    )

    hook = until(lambda: next((it for it in site.requests if it.path == "/api/v1/alertmanager"), None), pause=0.5)
    assert hook.headers["Authorization"] == "Bearer s3cret-of-the-sender"
    assert {"fault": "remap_failure", "hostname": "gpu01"}.items() <= hook.json["alerts"][0]["labels"].items()
    targets = site.get("prometheus", "/api/v1/targets").json()["data"]["activeTargets"]
    assert {(it["labels"]["job"], it["labels"]["instance"], it["scrapeInterval"]) for it in targets} == {
        ("dcgm-exporter", "gpu01", "10s"),
        ("gpu-runbooks", site.service_url.removeprefix("http://"), "10s"),
    }

    def jobs_after(context, job, gpus):
        host.run("env", "-i", f"SLURM_SCRIPT_CONTEXT={context}_slurmd", f"SLURM_JOB_ID={job}", *gpus, HOOK)
        return host.run("sh", "-c", "cd /run/dcgm-exporter-jobs; grep -H . * || true").split()

    assert jobs_after("prolog", 11, ["SLURM_JOB_GPUS=0,1"]) == ["0:11", "1:11"]
    assert jobs_after("prolog", 1, ["SLURM_JOB_GPUS=1"]) == ["0:11", "1:11", "1:1"]
    assert jobs_after("epilog", 1, ["SLURM_JOB_GPUS=1"]) == ["0:11", "1:11"]


def test_a_dry_run_a_repeat_and_a_change(site):
    host = site.host
    before = host.changes()
    shown = site.play("--check")
    assert all(text in shown for text in ("job_name: gpu-runbooks", "--collect-interval", "gpu-manager-4-cuda13"))
    # apt logs even what it only simulates.
    assert ([it for it in host.changes() if "/apt/eipp.log" not in it], host.calls()) == (before, [])

    site.play()
    assert host.calls() == ["reload", "enable", "start", "daemon-reload", "enable", "start", "reload", "try-restart"]
    assert (site.play().count(" changed=0 "), host.calls()) == (2, [])

    extra = ["DCGM_FI_DEV_FAN_SPEED, gauge, Percent.", "DCGM_FI_DEV_GPU_TEMP, gauge, Again."]
    site.play("--skip-tags=install", monitoring_token="s3cret-new", dcgm_exporter_extra_counters=extra)
    assert host.calls() == ["daemon-reload", "restart"]
    assert host.run("cat", TOKEN) == "s3cret-new\n"
    assert host.run("tail", "-2", "/etc/dcgm-exporter/gpu-runbooks.csv").endswith(f"version.\n{extra[0]}\n")


def test_a_reload_that_did_not_happen_fails_and_is_still_owed(site):
    assert "has not loaded the new files" in site.play("-t", "prometheus", status=2, monitoring_prometheus_reload=":")
    site.play("-t", "prometheus")
    assert site.host.calls() == ["reload"]
    assert site.get("prometheus", "/api/v1/rules").json()["data"]["groups"]


def test_a_service_that_is_not_there_yet_is_warned_of(site):
    shown = site.play("-t", "alertmanager", monitoring_service_url=f"http://127.0.0.1:{free_port()}")
    assert all(text in shown for text in ("No alert will start a repair", "Connection refused"))
    assert "No alert will start a repair" not in site.play("-t", "alertmanager")
    assert site.host.calls() == ["reload", "reload"]


def test_refusals_leave_the_sites_files_and_services_alone(site):
    host = site.host

    def refused(tag, saying, **changes):
        before = host.run("cat", PROMETHEUS, ALERTMANAGER)
        assert saying in site.play("-t", tag, status=2, **changes).partition("fatal: [")[2]
        assert (host.run("cat", PROMETHEUS, ALERTMANAGER), host.calls()) == (before, [])

    refused("alertmanager", "must be the service's token", monitoring_token=" ")
    refused("alertmanager", "on one line", monitoring_token="s3cret\ns3cret")
    refused("alertmanager", "refuses monitoring_token", monitoring_token="s3cret-wrong")
    refused("alertmanager", "There is no group absent", monitoring_alertmanager_group="absent")
    assert "gpu-runbooks" not in host.run("ls", "/etc/prometheus")
    refused("alertmanager", "with no password", monitoring_service_url="head:9480")
    refused("alertmanager", "failed to validate", monitoring_service_tls={"no_such": 1})
    refused("alertmanager", "undefined receiver", monitoring_tier_receivers={"page": "nobody"})
    refused("alertmanager", "digest, hour, page", monitoring_tier_receivers={"pager": "people"})
    refused("prometheus", "failed to validate", monitoring_service_replicas=["a/b"])
    assert "prometheus.yml." not in host.run("find", "/etc/prometheus", "!", "-name", "*~")
    refused("grafana", "Install Grafana", monitoring_grafana_provisioning="/etc/elsewhere")
    site.write(PROMETHEUS, "# Ansible managed\n" + host.run("cat", PROMETHEUS))
    refused("prometheus", "Another tool manages the file")

    refused("exporter", "Help without commas", dcgm_exporter_extra_counters=["DCGM_FI_DEV_FAN_SPEED"])
    refused("exporter", "this script is not ours", dcgm_exporter_slurm_hooks=["/usr/local/bin/nvidia-smi"])
    ledger = Ledger(lease=Lease("1", "gpu_reset", time.time() + 600))
    site.write("/var/lib/gpu-runbooks/ledger.json", json.dumps(ledger.to_dict(), indent=1))
    refused("exporter", "gpu_reset is at work")
    assert not host.run("find", "/usr/bin", "-name", "dcgm-exporter")
    host.run("rm", "/var/lib/gpu-runbooks/ledger.json")
    site.write("/usr/local/bin/nvidia-smi", "#!/bin/sh\necho 'Driver/library version mismatch'; exit 18\n", "755")
    refused("exporter", "nvidia-smi said: Driver/library version mismatch")
    host.run("mkdir", "-p", "/run/nvidia/validations")
    refused("exporter", "The GPU Operator runs the exporter")


def test_the_exported_files_are_valid_for_other_tools(site, tmp_path):
    folder = tmp_path / "exported"
    site.play("-t", "export", monitoring_export=str(folder), monitoring_manual_url="https://git.example.org/docs/")
    rules = (folder / "rules/gpu-runbooks.yml").read_text()
    assert "runbook_url: https://git.example.org/docs/runbooks/rma.md" in rules
    assert (
        rules.replace("https://git.example.org/", "")
        == (ROOT / "roles/monitoring/files/prometheus-rules.yml").read_text()
    )
    jobs, routing = (
        yaml.safe_load((folder / it).read_text()) for it in ("scrape_configs/gpu-runbooks.yml", "routing.yml")
    )
    assert jobs["scrape_configs"][0]["static_configs"][0]["labels"] == {"instance": "gpu01"}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(jobs | {"rule_files": ["rules/gpu-runbooks.yml"]}))
    route = {"receiver": "people", "routes": routing["first_routes"] + routing["last_routes"]}
    (folder / "am.yml").write_text(
        json.dumps({"route": route, "receivers": [{"name": "people"}, *routing["receivers"]]})
    )
    execute("promtool", "check", "config", folder / "prometheus.yml", check=True)
    execute("amtool", "check-config", folder / "am.yml", check=True)
    assert {file.stem for file in (folder / "dashboards").iterdir()} == set(DASHBOARDS)
    assert (folder / "dcgm-metrics.csv").read_text() == (ROOT / "roles/dcgm_exporter/files/counters.csv").read_text()
