"""Seconds from a lab fault to an incident, with the shipped rules and route in real Prometheus and Alertmanager."""

import io
import random
import sys
import tempfile
import time
from contextlib import redirect_stdout
from datetime import datetime
from pathlib import Path
from statistics import median

from gpu_runbooks.lab import metrics
from gpu_runbooks.lab.fleet import Lab
from tests.support.prometheus import RULES, alertmanager, lab_job, prometheus
from tests.support.servers import free_port
from tests.support.service import Service, configure, serving

FAULTS = ("xid119", "xid79", "remap_pending", "remap_failure", "driver_hang", "unreachable")
NODES_EACH = 4
HEALTHY_NODES = 4
# How often deploy_monitoring.yml has the exporter collect, and Prometheus scrape.
PACE = 10
TARGET = 60


def break_nodes(lab: Lab, names: list[str]) -> dict[str, tuple[str, float]]:
    """At random moments, so that faults meet every phase of the four timers on their way."""
    chance, broken = random.Random(0), {}
    for name, fault in zip(names, FAULTS * NODES_EACH, strict=True):
        time.sleep(chance.uniform(0, PACE))
        broken[name] = fault, time.time()
        lab.inject(name, fault, gpu=3)
    return broken


def opened_at(service: Service) -> dict[str, float]:
    newest_first = sorted(service.incidents(), key=lambda it: -it["id"])
    return {it["node"]: datetime.fromisoformat(it["opened_at"]).timestamp() for it in newest_first}


def measure(folder: Path) -> bool:
    lab, port = Lab.create(folder / "lab", HEALTHY_NODES + len(FAULTS) * NODES_EACH), free_port()
    healthy = lab.names[:HEALTHY_NODES]
    configure(lab, mode="observe")
    for name in healthy[::2]:
        lab.inject(name, "busy")
    with (
        redirect_stdout(io.StringIO()),  # The service's log.
        metrics.serving(lab, collect_interval=PACE),
        serving(lab) as service,
        alertmanager(folder, port, service.url),
        prometheus(folder, [lab_job(lab)], rules=[RULES], alertmanager_port=port, interval=f"{PACE}s") as server,
    ):
        time.sleep(3 * PACE)
        broken = break_nodes(lab, lab.names[HEALTHY_NODES:])
        time.sleep(TARGET)
        opened, alerting = opened_at(service), {it["instance"] for it in server.firing()}
    seconds = {name: opened.get(name, float("inf")) - at for name, (_, at) in broken.items()}
    for fault in FAULTS:
        own = [seconds[name] for name in broken if broken[name][0] == fault]
        print(f"{fault}: median {median(own):.0f} s, slowest {max(own):.0f} s")
    false_alarms = (alerting | set(opened)) & set(healthy)
    print(f"all {len(seconds)}: median {median(seconds.values()):.0f} s, slowest {max(seconds.values()):.0f} s")
    print(f"healthy nodes with an alert or an incident: {len(false_alarms)} of {len(healthy)}")
    return max(seconds.values()) <= TARGET and not false_alarms


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if measure(Path(scratch)) else 1)
