"""The same repair with a large inventory and with a long history, in turn with the small case."""

from contextlib import ExitStack
from pathlib import Path

from gpu_runbooks.settings import load
from gpu_runbooks.store.database import Store

from ..console import INCIDENTS, NODES, multiply
from . import bench
from .duel import typical


def measure(folder: Path, rounds: int) -> None:
    small, wide, old = labs = [bench.new_lab(folder / name, rounds + 2) for name in ("small", "wide", "old")]
    with bench.inventory_of(wide) as group:
        others = range(NODES - len(wide.names))
        # No alert names these, and they have no address.
        group["hosts"] |= {f"n{it}": {"runbook_rack": f"r{it // 20}", "ansible_connection": "none"} for it in others}
    with bench.ours(old) as service:
        bench.repair(old, old.names[0], service.send)
        service.until_settled()
    multiply(Store.of(load(old.config)))
    with ExitStack() as stack:
        services = [stack.enter_context(bench.ours(lab)) for lab in labs]
        taken = [
            [bench.repair(lab, node, service.send) for lab, service in zip(labs, services, strict=True)]
            for node in small.names[1:]
        ]
        bench.judged(f"idle memory with {NODES:,} nodes", bench.megabytes(services[1].process.pid), 250, " MB")
    names = ("small", f"{NODES:,} nodes", f"{INCIDENTS:,} incidents")
    usual = [typical(name, list(repairs[1:])) for name, repairs in zip(names, zip(*taken, strict=True), strict=True)]
    for name, repair in zip(names[1:], usual[1:], strict=True):
        bench.judged(f"{name}, to the small case", repair.back / usual[0].back, 1.5)
