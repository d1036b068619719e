"""What the benchmarks share: a lab, a timed repair, and the comparison of a figure with its target."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from gpu_runbooks.lab.fleet import Lab
from gpu_runbooks.lab.standins import disk
from tests.support.commands import SCRIPTS, until
from tests.support.service import Service, configure

Send = Callable[[dict[str, Any]], object]


class Repair(NamedTuple):
    """Seconds from the webhook."""

    fenced: float
    back: float


def new_lab(folder: Path, nodes: int) -> Lab:
    lab = Lab.create(folder, nodes)
    # Every node fails in turn here, which would trip the circuit breaker.
    configure(lab, fleet={"breaker": 100_000, "out_of_service": 100_000})
    (folder / "ping.yml").write_text("- {hosts: gpu01, gather_facts: false, tasks: [{ansible.builtin.ping: }]}\n")
    return lab


@contextmanager
def inventory_of(lab: Lab) -> Iterator[dict[str, Any]]:
    """Yields the inventory's group of nodes, and saves the changes made to it."""
    inventory = yaml.safe_load(lab.inventory.read_text())
    yield inventory["all"]["children"]["gpu_nodes"]
    lab.inventory.write_text(yaml.safe_dump(inventory))


def alert(lab: Lab, node: str, number: int = 0) -> dict[str, Any]:
    gpu = disk.load(lab.folder / "nodes" / node).gpus[0]
    labels = {"alertname": "GpuXid", "Hostname": node, "UUID": gpu.uuid, "err_code": "119", "number": str(number)}
    alerts = [{"status": "firing", "labels": labels, "startsAt": time.strftime("%FT%TZ", time.gmtime())}]
    return {"version": "4", "status": "firing", "commonLabels": labels, "alerts": alerts}


def repair(lab: Lab, node: str, send: Send) -> Repair:
    lab.inject(node, "xid119")
    folder, body = lab.node(node), alert(lab, node)
    began = time.perf_counter()
    send(body)
    until(lambda: _is_fenced(folder), pause=0.005)
    fenced = time.perf_counter() - began
    until(lambda: not _is_fenced(folder), 300, pause=0.005)
    back = time.perf_counter() - began
    truth = lab.show()[node]
    if not truth["healthy"] or truth["actions"] != ["reset"]:
        sys.exit(f"{node} came back without one good reset: {truth}")
    # The playbook's last tasks must not slow the next measurement.
    time.sleep(1)
    return Repair(fenced, back)


def ping(lab: Lab) -> float:
    return seconds(SCRIPTS / "ansible-playbook", "--inventory", lab.inventory, lab.folder / "ping.yml")


def seconds(*command: object, status: int = 0) -> float:
    began = time.perf_counter()
    done = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(f"{command} exited {done.returncode}: {done.stdout}{done.stderr}")
    return time.perf_counter() - began


@contextmanager
def ours(lab: Lab) -> Iterator[Service]:
    service = Service(lab)
    try:
        service.start()
        yield service
    finally:
        service.process.terminate()
        service.process.wait()


def megabytes(pid: int) -> float:
    """The resident memory of a process and its descendants."""
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    children = (child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split())
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6 + sum(megabytes(int(child)) for child in children)


def judged(measure: str, value: float, target: float, unit: str = "x") -> None:
    verdict = "met" if value <= target else f"missed by {value / target - 1:.0%}"
    print(f"  {measure}: {value:.2f}{unit}; at most {target:g}{unit}: {verdict}", flush=True)


def _is_fenced(folder: Path) -> bool:
    """A release keeps the node reserved for a moment after its undrain."""
    state = (folder / "state.json").read_bytes()
    return not (b'"drain_reason": null' in state and b'"releasing_until": 0,' in state)
