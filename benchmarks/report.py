"""Time and peak memory of `report` on 100,000 incidents of 10,000 nodes, over two years."""

import random
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from sqlalchemy import Table, insert

from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis, Finding, Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Job
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run, Step
from benchmarks.measuring import timed_command
from gpu_runbooks.store import tables
from gpu_runbooks.store.database import Store

INCIDENTS, NODES, DAYS = 100_000, 10_000, 730
LOOK = {"investigate": 3.0, "scheduler": 0.5}
REPAIR = {"precheck": 3.0, "fence": 1.0, "drain": 20.0, "act": 60.0, "validate": 40.0, "release": 1.0}
Rows = Iterator[tuple[Table, dict[str, Any]]]


def faults() -> Iterator[tuple[int, str, datetime, datetime, int]]:
    chance, first = random.Random(1), datetime.now(UTC) - timedelta(days=DAYS + 1)
    for number in range(1, INCIDENTS + 1):
        start = first + timedelta(days=DAYS * number / INCIDENTS)
        end = start + timedelta(seconds=300 + chance.expovariate(1 / 2400))
        yield number, f"gpu{chance.randrange(NODES)}", start, end, chance.choice((48, 63, 79, 95, 119))


def imported() -> Rows:
    for _, node, start, end, xid in faults():
        yield tables.imported, {"node": node, "started_at": start, "resolved_at": end, "fault": f"xid {xid}"}


def run_of(phases: dict[str, float], xid: int) -> dict[str, Any]:
    """About as large as a real one."""
    finding = Finding("xid", Verdict.FAULTY, "m" * 80, "0000:3b:00", "gpu_reset", xid, evidence=["e" * 160] * 3)
    steps = [Step(phase, "s" * 100) for phase in phases]
    return Run(
        "gpu_reset", gpu_count=8, diagnosis=Diagnosis.of([finding]), steps=steps, acted="act" in phases
    ).to_dict()


def handled() -> Rows:
    """Each has an inspection, a repair, three signals, a job of 64 GPUs and six entries in the audit trail."""
    runs: dict[tuple[str, int], dict[str, Any]] = {}
    for number, node, start, end, xid in faults():
        ended = {"state": "recovered", "reason": "repaired", "message": "", "version": 9, "confirmed_at": start}
        yield tables.incidents, {"id": number, "node": node, "opened_at": start, "ended_at": end, **ended}
        body = {"node": node, "fault": "xid", "xid": xid, "started_at": (start - timedelta(seconds=40)).isoformat()}
        yield from [(tables.signals, {"incident_id": number, "received_at": start, "body": body})] * 3
        jobs = [Job(f"job {number}", str(number), "ana", 8, 64, f"{node},peer[1-7]", str(number)).to_dict()]
        looked, acts = start + timedelta(seconds=4), end - timedelta(seconds=126)
        for runbook, phases, times in (("investigate", LOOK, (start, looked)), ("gpu_reset", REPAIR, (acts, end))):
            run = runs.get((runbook, xid)) or runs.setdefault((runbook, xid), run_of(phases, xid))
            attempt = {"incident_id": number, "runbook": runbook, "run": run | {"jobs": jobs}, "phases": phases}
            rest = {"owner": {}, "signals_seen": 3, "message": "", "grant": {"is_dry": False}}
            reason = "diagnosed" if phases is LOOK else "repaired"
            yield tables.attempts, {**attempt, **rest, "started_at": times[0], "ended_at": times[1], "reason": reason}
        for action in ("opened", "started", "ended", "started", "ended", "recovered"):
            yield tables.audit, {"at": end, "actor": "runner", "action": action, "detail": "", "incident": number}


def fill(folder: Path, rows: Rows) -> None:
    store = Store.in_folder(folder / "state")
    while batch := list(islice(rows, 12_000)):
        with store.writing() as tx:
            for table in dict.fromkeys(table for table, _ in batch):
                tx.history.connection.execute(insert(table), [row for its, row in batch if its is table])
    (folder / "config.yml").write_text(f"state_dir: state\nreport: {{nodes: {NODES}, price: 2}}\n")


def measure(folder: Path, *options: str) -> str:
    config, page = str(folder / "config.yml"), str(folder / "report.html")
    document, cost = timed_command("--config", config, "report", "--html", page, *options)
    return f"{document['incidents']:>7} incidents: {cost}"


if __name__ == "__main__":
    for source in (imported, handled):
        with tempfile.TemporaryDirectory() as name:
            fill(Path(name), source())
            print(f"{source.__name__:8} all     ", measure(Path(name)), flush=True)
            print(f"{source.__name__:8} 30 days ", measure(Path(name), "--since", "30d"), flush=True)
