"""CPU time of the ranking for 10,000 nodes and a year of 100,000 incidents, half imported and half the runner's."""

import random
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sqlalchemy import insert

from gpu_runbooks.analytics.risk.ranking import rank
from gpu_runbooks.inventory.hosts import Inventory
from gpu_runbooks.model.incident import PastIncident
from gpu_runbooks.settings import Settings
from gpu_runbooks.store import tables
from gpu_runbooks.store.database import Store

NODES, INCIDENTS, NOW = 10_000, 100_000, datetime(2027, 1, 1, tzinfo=UTC)
# About the size of a real look's.
FINDING = {"check": "xid", "verdict": "faulty", "message": "x" * 1500}
LOOK = {
    "runbook": "investigate",
    "reason": "diagnosed",
    "run": {"diagnosis": {"verdict": "faulty", "findings": [FINDING]}},
    "owner": {},
    "signals_seen": 1,
    "message": "",
    "phases": {},
}
ENDED = {"state": "recovered", "version": 1, "reason": "repaired", "message": ""}


def fill(store: Store) -> None:
    chance = random.Random(0)
    starts = sorted(NOW - timedelta(days=chance.uniform(0, 365)) for _ in range(INCIDENTS))
    records = [PastIncident(f"gpu{chance.randrange(NODES)}", it, it + timedelta(hours=1), "Xid 79") for it in starts]
    own = dict(enumerate(records[INCIDENTS // 2 :], 1))
    with store.writing() as tx:
        tx.imported.store(records[: INCIDENTS // 2], {})
        rows = [
            {"id": key, "node": it.node, "opened_at": it.started_at, "ended_at": it.resolved_at, **ENDED}
            for key, it in own.items()
        ]
        tx.imported.connection.execute(insert(tables.incidents), rows)
        rows = [
            {"incident_id": key, "started_at": it.started_at, "ended_at": it.started_at, **LOOK}
            for key, it in own.items()
        ]
        tx.imported.connection.execute(insert(tables.attempts), rows)


def main() -> None:
    inventory = Inventory({f"gpu{number}": () for number in range(NODES)}, (), "gpu_nodes")
    with tempfile.TemporaryDirectory() as folder:
        store = Store.in_folder(Path(folder))
        fill(store)
        began = time.process_time()
        with store.reading() as tx:
            ranking = rank(tx, Settings(), inventory, NOW)
        print(f"{len(ranking.nodes)} nodes, {ranking.failures} failures: {time.process_time() - began:.1f} s of CPU")


if __name__ == "__main__":
    main()
