"""The idle service's memory as incidents pass: one in ten is a repair, and the others are false alarms."""

from pathlib import Path

from gpu_runbooks.lab.fleet import Lab
from tests.support.service import Service

from . import bench

INCIDENTS, NODES, BATCH = 500, 50, 10


def measure(folder: Path) -> None:
    lab, seen = bench.new_lab(folder, NODES + BATCH), {}
    with bench.ours(lab) as service:
        for batch in range(INCIDENTS // BATCH):
            _pass(lab, service, batch)
            if (done := (batch + 1) * BATCH) % 100 == 0 or not batch:
                seen[done] = bench.megabytes(service.process.pid)
    print("  " + ", ".join(f"after {done}: {size:.0f} MB" for done, size in seen.items()))
    bench.judged("idle memory", max(seen.values()), 250, " MB")
    bench.judged(f"after {INCIDENTS}, to after 100", seen[INCIDENTS] / seen[100], 1.05)


def _pass(lab: Lab, service: Service, batch: int) -> None:
    faulty, healthy = lab.names[batch], lab.names[-BATCH + 1 :]
    lab.inject(faulty, "xid119")
    for node in (faulty, *healthy):
        service.send(bench.alert(lab, node, batch))
    service.until_settled()
