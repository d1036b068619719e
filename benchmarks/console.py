"""Milliseconds for each page of the console, with 10,000 nodes in 500 racks and 100,000 incidents in SQLite."""

import os
import tempfile
import time
from datetime import timedelta
from functools import partial
from pathlib import Path
from statistics import median

from sqlalchemy import func, insert, select

from gpu_runbooks.store import tables
from gpu_runbooks.store.database import Store
from tests.support.console import console_of, fleet_with_tokens
from tests.support.fleet import REBOOT, Fleet

NODES, RACK_SIZE, INCIDENTS, UNRESOLVED, RUNS = 10_000, 20, 100_000, 100, 5
PAGES = ("", "nodes", "incidents", "incidents?state=cancelled", "incidents/1", "nodes/n7", "search?q=n99")


def multiply(store: Store) -> None:
    """Copies the first incident, with all of its rows, over the past year and the fleet."""
    with store.writing() as tx:
        connection = tx.incidents.connection
        start = connection.scalar(select(func.max(tables.incidents.c.id))) + 1
        numbers = range(start, INCIDENTS + 1)
        for table, key in (("incidents", "id"), ("attempts", "incident_id"), ("audit", "incident")):
            table = tables.metadata.tables[table]
            for row in connection.execute(select(table).where(table.c[key] == 1)).mappings().all():
                model = {name: value for name, value in row.items() if name != "id" and value is not None}
                connection.execute(insert(table), [moved(model, number) | {key: number} for number in numbers])


def moved(row: dict[str, object], number: int) -> dict[str, object]:
    ago = timedelta(days=366) * (1.01 - number / INCIDENTS)
    times = {name: value - ago for name, value in row.items() if name == "at" or name.endswith("_at")}
    return row | times | ({"node": f"n{1 + number % NODES}"} if "node" in row else {})


def measure(folder: Path) -> None:
    store = Store.in_folder(folder / "state")
    limits = {"breaker": NODES, "out_of_service": NODES}
    fleet = fleet_with_tokens(partial(Fleet, store), nodes=NODES, rack_size=RACK_SIZE, fleet=limits, state_dir=folder)
    fleet.break_and_work("n1")
    fleet.break_and_work(*(f"n{number}" for number in range(2, NODES, NODES // UNRESOLVED)), needs=REBOOT)
    multiply(store)
    with console_of(fleet) as visit:
        visit.sign_in()
        for page in (*PAGES, "risk", "report.html"):
            taken = []
            for _ in range(RUNS):
                began = time.perf_counter()
                answer = visit.get(f"/console/{page}", follow_redirects=True).raise_for_status()
                taken.append(time.perf_counter() - began)
            first, usual = taken[0] * 1000, median(taken) * 1000
            print(f"/{page}: first {first:.0f} ms, median {usual:.0f} ms, {len(answer.content) // 1000} kB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        measure(Path(scratch))
