"""The same repair with a large inventory and with a long history, in turn with the small case."""

from pathlib import Path

from gpu_runbooks.lab.fleet import Lab
from gpu_runbooks.settings import load
from gpu_runbooks.store.database import Store

from ..console import INCIDENTS, NODES, multiply
from . import bench
from .duel import typical


def many_nodes(folder: Path, rounds: int) -> None:
    wide = bench.new_lab(folder / "wide", rounds + 2)
    with bench.inventory_of(wide) as group:
        others = range(NODES - len(wide.names))
        # No alert names these, and they have no address.
        group["hosts"] |= {f"n{it}": {"runbook_rack": f"r{it // 20}", "ansible_connection": "none"} for it in others}
    memory = _compare(folder, wide, f"{NODES:,} nodes")
    bench.judged(f"idle memory with {NODES:,} nodes", memory, 250, " MB")


def many_incidents(folder: Path, rounds: int) -> None:
    """The database takes 7 GB."""
    old = bench.new_lab(folder / "old", rounds + 2)
    with bench.ours(old) as service:
        bench.repair(old, old.names[0], service.send)
        service.until_settled()
    multiply(Store.of(load(old.config)))
    _compare(folder, old, f"{INCIDENTS:,} incidents")


def _compare(folder: Path, large: Lab, name: str) -> float:
    """Gives the idle memory of the large case's service, in MB."""
    small = bench.new_lab(folder / "small", len(large.names))
    with bench.ours(small) as of_small, bench.ours(large) as of_large:
        taken = [
            (bench.repair(small, node, of_small.send), bench.repair(large, node, of_large.send))
            for node in small.names[1:]
        ]
        of_large.until_settled()
        memory = bench.megabytes(of_large.process.pid)
    usual, slower = (typical(*it) for it in zip(("small", name), map(list, zip(*taken[1:], strict=True)), strict=True))
    bench.judged(f"{name}, to the small case", slower.back / usual.back, 1.5)
    return memory
