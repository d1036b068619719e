"""The lab's faults, as its exporter shows them to the shipped rules and route."""

import re
import time
from collections import defaultdict
from functools import partial

import pytest

from gpu_runbooks.lab import metrics, platforms
from gpu_runbooks.lab.faults import FAULTS
from gpu_runbooks.lab.metrics import HostLabel
from gpu_runbooks.lab.platforms import Platform
from tests.support.commands import execute, until
from tests.support.prometheus import RECEIVER, RULES, alertmanager, lab_job, prometheus, scraped
from tests.support.promtool import expect, passes
from tests.support.servers import free_port
from tests.support.service import configure, serving

# Under five minutes, since a range in Prometheus 3 leaves out a sample at its very start.
STEP, BREAKS_AT = 299, 2
IS_READ = re.compile("|".join({"up", ".*NVLINK.*ERROR.*", *re.findall(r"DCGM_\w+", RULES.read_text())}))
WITHIN_MINUTES = {
    "mig": "",
    "long_job": "",
    "xid13": "GpuXidApplication",
    "xid119": "GpuXidHardware",
    "xid79": "GpuXidFallenOffBus GpuMissing GpuCountDropped",
    "remap_pending": "GpuXidMemory GpuXidOther GpuEccUncorrectable GpuRemapPending",
    "remap_failure": "GpuXidRemapFailed GpuRemapFailed",
    "nvlink_errors": "GpuNvlinkErrors",
    "pcie_replays": "GpuPcieReplays",
    "busy pcie_narrow": "GpuPcieNarrow",
    "overheat": "GpuHot GpuMemoryHot GpuThermalThrottling",
    "power_brake": "GpuPowerBrake",
    "hot_gpu": "GpuHotterThanPeers",
    "slow_clock": "GpuSlowerThanPeers",
    "straggler": "GpuLessBusyThanPeers",
    "job_stall": "GpuJobStalled",
    "fabric_manager_down": "GpuFabricDown",
    "driver_hang": "GpuExporterDown",
    "unreachable": "GpuExporterDown",
}
WITHIN_HOURS = {"": "", "busy": "", "ecc_rising": "GpuEccRising", "ecc_creeping": "GpuEccCreeping"}


def scrapes(machine, faults, steps, host_label, monkeypatch):
    start, values = time.time(), defaultdict(lambda: ["stale"] * (steps + 1))
    for step in range(steps + 1):
        now = start + step * STEP
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", partial(float, now))
            for fault in faults.split() if step == BREAKS_AT else ():
                FAULTS[fault](machine, machine.gpus[3])
        for series, _, value in scraped(machine, now, host_label):
            values[series][step] = str(value)
    return {series: " ".join(it) for series, it in values.items() if IS_READ.fullmatch(series.partition("{")[0])}


@pytest.mark.parametrize(
    ("cases", "steps"),
    [
        ([(Platform.HGX_H100, *case) for case in WITHIN_MINUTES.items()], 7),
        ([(Platform.HGX_H100, *case) for case in WITHIN_HOURS.items()], 40),
        ([(platform, faults, "") for platform in Platform for faults in ("", "busy")], 14),
    ],
    ids=["minutes", "hours", "platforms"],
)
def test_each_lab_fault_raises_its_alerts_and_a_healthy_fleet_none(tmp_path, monkeypatch, cases, steps):
    series, expected = {}, []
    for number, (platform, faults, alerts) in enumerate(cases, 1):
        machine = platforms.build(number, platform, "slurm")
        series |= scrapes(machine, faults, steps, list(HostLabel)[number % 2], monkeypatch)
        fired = f'max_over_time(ALERTS{{alertstate="firing", instance="{machine.name}"}}[1d])'
        names = ({"alertname": name} for name in alerts.split())
        expected.append(expect(f"group by (alertname) ({fired}) # {faults}", f"{STEP * steps}s", *names))
    passes(tmp_path, f"{STEP}s", series, expected)


def test_a_lab_fault_becomes_an_incident_on_that_node_alone(lab, tmp_path):
    configure(lab, mode="observe")
    port = free_port()
    lab.inject("gpu02", "busy")
    lab.inject("gpu01", "xid119", gpu=3)
    with (
        metrics.serving(lab, host_label=HostLabel.NEW),
        serving(lab) as service,
        alertmanager(tmp_path, port, service.url),
        prometheus(tmp_path, [lab_job(lab)], rules=[RULES], alertmanager_port=port) as server,
    ):
        [incident] = until(service.incidents, 180, pause=0.5)
        assert [it["alertname"] for it in server.firing()] == ["GpuXidHardware"]
        [signal] = service.client.get(f"/api/v1/incidents/{incident['id']}").json()["incidents"][0]["signals"]
    assert (incident["node"], signal["fault"], signal["xid"]) == ("gpu01", "xid", 119)
    assert signal["gpu"] == platforms.build(1, Platform.HGX_H100, "slurm").gpus[3].uuid


@pytest.mark.parametrize(
    ("labels", "receivers"),
    [
        ("alertname=GpuXidHardware tier=page", "gpu-runbooks,people"),
        ("alertname=GpuEccCreeping tier=digest", "gpu-runbooks,people"),
        ("alertname=NvidiaGpuMissing", "gpu-runbooks,people"),
        ("alertname=GpuXidApplication tier=digest", "people"),
        ("alertname=GpuRunbooksDown tier=page", "people"),
        ("alertname=DiskFull", "people"),
    ],
)
def test_the_route_tells_the_service_only_what_it_can_act_on(labels, receivers):
    done = execute("amtool", "config", "routes", "test", f"--config.file={RECEIVER}", *labels.split(), check=True)
    assert done.stdout.strip() == receivers
