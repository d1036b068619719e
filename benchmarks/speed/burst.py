"""Counts the playbook runs for 10,000 alerts about 20 faulty nodes, against those for one alert a node."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import cycle, islice
from pathlib import Path

from sqlalchemy import func, select

from gpu_runbooks.settings import load
from gpu_runbooks.store import tables
from gpu_runbooks.store.database import Store

from . import bench

NODES, ALERTS, SENDERS = 20, 10_000, 8
_LONG_AGO = datetime.now(UTC) - timedelta(seconds=ALERTS)


def measure(folder: Path) -> None:
    few = _send(folder / "few", NODES, 1)
    for per_body, starts in ((100, 1), (100, ALERTS), (1, 1)):
        runs = _send(folder / f"{per_body}-{starts}", ALERTS, per_body, starts)
        bench.judged("Ansible runs, to those for 20 alerts", runs / few, 1)


def _send(folder: Path, alerts: int, per_body: int, starts: int = 1) -> int:
    """Sends the alerts, and returns the number of playbook runs that they caused."""
    lab = bench.new_lab(folder, NODES)
    nodes = lab.names
    for node in nodes:
        lab.inject(node, "xid119")
    firsts = cycle([bench.alert(lab, node)["alerts"][0] for node in nodes])
    each = [it | {"labels": it["labels"] | {"number": str(n)}} for n, it in enumerate(islice(firsts, alerts))]
    for number, alert in enumerate(each):
        alert["startsAt"] = (_LONG_AGO + timedelta(seconds=number % starts)).isoformat()
    bodies = [{"version": "4", "alerts": each[start : start + per_body]} for start in range(0, alerts, per_body)]
    with bench.ours(lab) as service, ThreadPoolExecutor(SENDERS) as senders:
        began, slowest = time.perf_counter(), 0.0
        answers = [senders.submit(service.send, body) for body in bodies]
        while not answers[-1].done():
            slowest = max(slowest, service.client.get("/healthz").raise_for_status().elapsed.total_seconds())
            time.sleep(0.1)
        accepted = sum(answer.result()["stored"] for answer in answers)
        sent_in = time.perf_counter() - began
        states = service.until_settled()
    with Store.of(load(lab.config)).engine.connect() as connection:
        stored, runs = (
            connection.scalar(select(func.count()).select_from(it)) for it in (tables.signals, tables.attempts)
        )
    resets = sum(len(truth["actions"]) for truth in lab.show().values())
    print(
        f"  {alerts:,} alerts with {starts:,} starts, {per_body} a request: "
        f"{accepted:,} accepted in {sent_in:.1f} s, {stored:,} stored; "
        f"slowest /healthz {slowest:.2f} s; {len(states)} incidents, {states.count('recovered')} recovered; "
        f"{resets} resets, {runs} Ansible runs"
    )
    return runs
