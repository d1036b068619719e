"""Real Prometheus and Alertmanager on loopback, and a past for them."""

import json
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import yaml

from gpu_runbooks.lab import metrics
from tests.support.commands import ROOT, execute, until
from tests.support.servers import daemon, free_port, listens
from tests.support.service import TOKEN

RULES = ROOT / "roles/monitoring/files/prometheus-rules.yml"
RECEIVER = ROOT / "deploy/alertmanager-receiver.yml"


@dataclass
class Prometheus:
    url: str

    def get(self, path, **parameters):
        answer = httpx.get(f"{self.url}/api/v1/{path}", params=parameters, timeout=60).json()
        assert answer["status"] == "success", answer
        return answer["data"]

    def query(self, expression, **parameters):
        return self.get("query", query=expression, **parameters)["result"]

    def firing(self):
        return [it["labels"] for it in self.get("alerts")["alerts"] if it["state"] == "firing"]


def lab_job(lab):
    """The scrape job for a lab whose metrics are being served."""
    return {"job_name": "dcgm-exporter", "file_sd_configs": [{"files": [str(lab.targets)]}]}


def static_job(name, *urls):
    return {"job_name": name, "static_configs": [{"targets": [url.removeprefix("http://") for url in urls]}]}


def scraped(machine, moment, host_label="Hostname"):
    """One scrape of a lab node as Prometheus would have stored it, for `history`."""
    target = {"job": "dcgm-exporter", "instance": machine.name}
    is_up = metrics.answers(machine)
    found = [metrics.Sample("up", {}, int(is_up)), *(metrics.samples(machine, moment, host_label) if is_up else ())]
    return [(it._replace(labels=it.labels | target).series, moment, it.value) for it in found]


def backfill(folder, history):
    """`history` is any number of (series, Unix time, value), in any order. A series is `name{label="text"}`."""
    points = defaultdict(dict)
    for series, moment, value in history:
        points[series][moment] = value
    with (folder / "history.txt").open("w") as file:
        for series in sorted(points):
            file.writelines(f"{series} {value} {moment:.3f}\n" for moment, value in sorted(points[series].items()))
        file.write("# EOF\n")
    # Few long blocks, since the whole file is read again for each.
    create = ("tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=1000h")
    execute("promtool", *create, "history.txt", "tsdb", cwd=folder, check=True)


@contextmanager
def prometheus(folder, jobs=(), *, rules=(), alertmanager_port=None, history=(), interval="1s", flags=()):
    """`jobs` are scrape_configs and `rules` are files."""
    config = {
        "global": {"scrape_interval": interval, "evaluation_interval": interval},
        "rule_files": [str(file) for file in rules],
        "scrape_configs": list(jobs),
    }
    if alertmanager_port:
        config["alerting"] = {"alertmanagers": [{"static_configs": [{"targets": [f"127.0.0.1:{alertmanager_port}"]}]}]}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    if history:
        backfill(folder, history)
    port = free_port()
    argv = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", *flags]
    argv += ["--storage.tsdb.retention.time=10y", f"--web.listen-address=127.0.0.1:{port}"]
    with daemon(argv, folder / "prometheus.log", lambda: listens(port), cwd=folder):
        until(lambda: httpx.get(f"http://127.0.0.1:{port}/-/ready").is_success, pause=0.1)
        yield Prometheus(f"http://127.0.0.1:{port}")


@contextmanager
def alertmanager(folder, port, service_url, **timings):
    """With the shipped routes and receivers. `timings` replace those of the route to the service."""
    config = yaml.safe_load(RECEIVER.read_text())
    config["route"]["routes"][0].update(timings)
    (hook,) = next(it for it in config["receivers"] if it["name"] == "gpu-runbooks")["webhook_configs"]
    hook["url"] = hook["url"].replace("http://127.0.0.1:9480", service_url)
    hook["http_config"]["authorization"]["credentials_file"] = str(folder / "token")
    (folder / "token").write_text(TOKEN)
    (folder / "am.yml").write_text(json.dumps(config))
    argv = ["prometheus-alertmanager", "--config.file=am.yml", "--storage.path=am", "--cluster.listen-address="]
    with daemon(
        [*argv, f"--web.listen-address=127.0.0.1:{port}"], folder / "am.log", lambda: listens(port), cwd=folder
    ):
        yield httpx.Client(base_url=f"http://127.0.0.1:{port}/api/v2", timeout=30)
