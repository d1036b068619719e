"""Every query of every dashboard, against a real Prometheus that holds the lab's and the service's metrics."""

import itertools
import json
import math
import re
import time
from datetime import timedelta

import pytest
import yaml
from prometheus_client import generate_latest

from gpu_runbooks.lab import metrics, platforms
from gpu_runbooks.lab.faults import FAULTS
from gpu_runbooks.lab.platforms import Platform
from gpu_runbooks.notify.sender import Sender
from gpu_runbooks.service.context import Context
from gpu_runbooks.service.metrics import MetricsCollector
from gpu_runbooks.store.database import Store
from tests.support import dashboards
from tests.support.commands import until
from tests.support.dashboards import DASHBOARDS
from tests.support.exporter import renamed
from tests.support.fleet import REBOOT, Fleet
from tests.support.prometheus import RULES, prometheus, scraped, static_job
from tests.support.servers import free_port, http_server

SICK, WITH_NEW_NAMES, SILENT = 3, "gpu02", "gpu04"
H100, V100 = "NVIDIA H100 80GB HBM3", "Tesla V100-SXM2-32GB"
# Each node's platform, host label and faults.
NODES = {
    "gpu01": (Platform.HGX_H100, "Hostname", ("busy", "ecc_rising", "power_brake", "remap_pending")),
    "gpu02": (Platform.HGX_H100, "hostname", ("busy", "ecc_rising", "power_brake", "remap_pending")),
    "gpu03": (Platform.NVLINK_V100, "hostname", ()),
}


def service_metrics(folder):
    """From the service's own meter, around the real engine: one node repaired, and one that waits for approval."""
    fleet = Fleet(Store.in_folder(folder))
    context = Context(fleet.settings, fleet.store, fleet, fleet.inventory)
    meter = MetricsCollector(context, Sender.of(fleet.store, fleet.settings.notifications))
    fleet.fail("n1")
    fleet.fail("n2", needs=REBOOT)
    fleet.report("n1", "n2")
    fleet.now += timedelta(seconds=90)
    fleet.work()
    for number in (1, 2):
        for attempt in fleet.incident(number).attempts:
            meter.ended(attempt)
    return generate_latest(meter.registry)


def page_of(machine, label):
    if machine.name != WITH_NEW_NAMES:
        return metrics.exposition(machine, time.time(), label)
    samples = (renamed(it.series, it.value) for it in metrics.samples(machine, time.time(), label))
    return "".join(f"{series} {value}\n" for series, value in samples)


def eager_rules(folder):
    """The shipped rules for hard faults, without their waits."""
    group = yaml.safe_load(RULES.read_text())["groups"][0]
    rules = [{key: value for key, value in it.items() if key != "for"} for it in group["rules"]]
    (folder / "rules.yml").write_text(json.dumps({"groups": [{"name": group["name"], "rules": rules}]}))
    return folder / "rules.yml"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, now = tmp_path_factory.mktemp("dashboards"), time.time()
    history, pages = [], {"/service": service_metrics(folder / "state")}
    for number, (name, (platform, label, faults)) in enumerate(NODES.items(), 1):
        machine = platforms.build(number, platform, "slurm")
        for fault in faults:
            FAULTS[fault](machine, machine.gpus[SICK])
        for ago in (900, 660, 420):
            history += scraped(machine, now - ago, label)
        pages[f"/{name}"] = page_of(machine, label).encode()
    with http_server(lambda request: (200, pages[request.path], {"Content-Type": "text/plain; version=0.0.4"})) as url:
        targets = [
            {"targets": [url.removeprefix("http://")], "labels": {"instance": name, "__metrics_path__": f"/{name}"}}
            for name in NODES
        ]
        targets.append({"targets": [f"127.0.0.1:{free_port()}"], "labels": {"instance": SILENT}})
        service = static_job("gpu-runbooks", url) | {"metrics_path": "/service"}
        jobs = [{"job_name": "dcgm-exporter", "static_configs": targets}, service]
        with prometheus(folder, jobs, rules=[eager_rules(folder)], history=history) as running:
            until(lambda: len(running.query("count_over_time(up[1m]) > 1")) == len(pages) + 1, pause=0.5)
            until(lambda: running.query('ALERTS{alertstate="firing", alertname="GpuExporterDown"}'), pause=0.5)
            until(lambda: len(running.query('count by (UUID) (ALERTS{alertstate="firing", UUID!=""})')) == 2, pause=0.5)
            yield running


def uuid(node, gpu=SICK):
    return platforms.build(int(node[3:]), NODES[node][0], "slurm").gpus[gpu].uuid


def job(server, node):
    return server.query(f'DCGM_FI_DEV_GPU_TEMP{{instance="{node}"}}')[0]["metric"]["hpc_job"]


def shown(server, name, title, **chosen):
    (panel,) = (it for it in DASHBOARDS[name]["panels"] if it["title"] == title)
    return [row for target in panel["targets"] for row in dashboards.answers(server, target, chosen, time.time())]


def needed_labels(panel, target):
    """Those that its legend, its links and its columns name."""
    text = json.dumps([target.get("legendFormat"), panel["fieldConfig"]])
    columns = (name for it in panel.get("transformations", ()) for name in it["options"].get("indexByName", ()))
    named = re.findall(r"(?:\{\{|__field\.labels\.|__data\.fields\.)(\w+)", text)
    return {*named, *(name for name in columns if not name.startswith("Value"))}


@pytest.mark.parametrize(
    ("name", "node"), [*itertools.product(("fleet", "gpu", "job"), ("gpu01", "gpu02")), ("remediation", "gpu01")]
)
def test_every_query_has_data(server, name, node):
    wanted = {"model": H100, "node": node, "uuid": uuid(node), "label": "hpc_job", "job": job(server, node)}
    chosen, now = {}, time.time()
    for variable in DASHBOARDS[name]["templating"]["list"][1:]:
        assert wanted[variable["name"]] in dashboards.choices(server, variable, chosen, now)
        chosen[variable["name"]] = wanted[variable["name"]]
    for panel in DASHBOARDS[name]["panels"]:
        for target in panel["targets"]:
            rows = dashboards.answers(server, target, chosen, now)
            assert rows, (panel["title"], target["expr"])
            assert all(math.isfinite(value) for _, value in rows), panel["title"]
            assert any(needed_labels(panel, target) <= set(labels) for labels, _ in rows), panel["title"]


@pytest.mark.parametrize(
    ("title", "model", "value"),
    [
        *(("GPUs", ".*", 24), ("GPUs", V100, 8), ("Nodes", ".*", 3), ("GPUs gone", ".*", 0)),
        *(("GPUs slowed", H100, 2), ("GPUs slowed", V100, 0), ("Memory repairs", ".*", 2)),
    ],
)
def test_the_fleet_is_counted_rightly(server, title, model, value):
    assert shown(server, "fleet", title, model=model) == [({}, value)]


def test_a_gpu_that_stops_reporting_is_counted_as_gone(server):
    (target,) = next(it for it in DASHBOARDS["fleet"]["panels"] if it["title"] == "GPUs gone")["targets"]
    assert dashboards.answers(server, target, {"model": V100}, time.time() + 600) == [({}, 8)]


def test_a_silent_nodes_alert_is_shown_under_its_name(server):
    named = {(labels["alertname"], labels["node"]) for labels, _ in shown(server, "fleet", "Firing alerts")}
    assert {("GpuExporterDown", SILENT), ("GpuRemapPending", "gpu01"), ("GpuRemapPending", "gpu02")} <= named
    assert shown(server, "gpu", "Alerts", node=SILENT, uuid="GPU-gone") == [({"alertname": "GpuExporterDown"}, 1)]
    assert shown(server, "gpu", "Alerts", node="gpu01", uuid=uuid("gpu01", 2)) == []


def test_one_gpu_and_one_job_show_their_own(server):
    def brakes(gpu):
        return [value for _, value in shown(server, "gpu", "What holds the clocks down", uuid=uuid("gpu02", gpu))]

    assert (brakes(SICK), brakes(2)) == ([0, 0, 0, 1, 1], [0, 0, 0, 0, 0])
    assert [value for _, value in shown(server, "gpu", "Rows or pages lost", uuid=uuid("gpu03"))] == [0]
    chosen = {"label": "hpc_job", "job": job(server, "gpu01")}
    assert shown(server, "job", "GPUs", **chosen) == [({}, 8)]
    [(_, pace)] = shown(server, "job", "Slowest clock, against the median", **chosen)
    assert pace == pytest.approx(0.24, abs=0.01)
    assert {labels["node"] for labels, _ in shown(server, "job", "Alerts on its GPUs", **chosen)} == {"gpu01"}


def test_remediation_names_the_node_that_waits_and_times_the_repair(server):
    [(labels, age)] = shown(server, "remediation", "Unresolved incidents")
    assert (labels, age) == ({"incident": "2", "node": "n2", "state": "waiting", "reason": "approval_needed"}, 90)
    assert [value for _, value in shown(server, "remediation", "Time to recovery, past seven days")] == [90, 90]


@pytest.mark.parametrize("name", DASHBOARDS)
def test_every_field_is_collected_and_every_link_leads_somewhere(name):
    text = json.dumps(DASHBOARDS[name])
    # A query with `or` has data even if one side is misspelt.
    assert set(re.findall(r"DCGM_\w+", text)) <= set(metrics.fields())
    assert {panel["datasource"]["uid"] for panel in DASHBOARDS[name]["panels"]} == {"${datasource}"}
    variables = {it["uid"]: {each["name"] for each in it["templating"]["list"]} for it in DASHBOARDS.values()}
    for uid, parameters in re.findall(r'"/d/([\w-]+)\?([^"]*)"', text):
        assert set(re.findall(r"var-(\w+)", parameters)) <= variables[uid]
