"""Looking at the node with its ledger in hand, and keeping what was seen."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, field
from typing import Sequence

from ..base import host
from ..base.outcome import Reason, Stop
from ..base.settings import Settings
from ..diagnosis import gpu_count
from ..diagnosis.diagnose import diagnose
from ..diagnosis.finding import Diagnosis, Verdict
from ..diagnosis.policy import Policy
from ..evidence import collect, services
from ..evidence.proof import Trial
from ..evidence.snapshot import Snapshot
from . import arrivals, lease, ledger, standing
from .ledger import Ledger
from .run import Run

_EVIDENCE_KEPT = 100


@dataclass
class Inspection:
    snapshot: Snapshot
    diagnosis: Diagnosis
    trials: list[Trial] = field(default_factory=list)

    @classmethod
    def of(cls, book: Ledger, settings: Settings, *, dcgm_health: bool = False) -> Inspection:
        snapshot = collect.take(settings, book.stuck_probes, dcgm_health=dcgm_health)
        return cls(snapshot, diagnose(snapshot, book.memory, settings))

    def enter(self, book: Ledger, settings: Settings) -> None:
        """Open the faults, so that a reboot hides nothing; or remember a node that has none."""
        book.stuck_probes = self.snapshot.stuck_probes
        arrivals.notice(book, self.snapshot)
        book.memory.open(self.diagnosis.faults, self.snapshot)
        busy = Policy.of(settings.rules, settings.thresholds).thresholds.busy_percent
        book.memory.take_readings(self.snapshot, services.users(self.snapshot.holders, settings.services), busy)
        if self.diagnosis.verdict in (Verdict.HEALTHY, Verdict.DEGRADED):
            book.memory.remember_healthy(self.snapshot)

    def keep_as_evidence(self, run: Run, moment: str) -> None:
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(self.snapshot.taken_at))
        target = ledger.file(f"evidence/{stamp}-{run.id}-{moment}.json")
        evidence = {
            "format": 1,
            "snapshot": self.snapshot.to_dict(),
            "diagnosis": self.diagnosis.to_dict(),
            "trials": [trial.to_dict() for trial in self.trials],
        }
        try:
            host.write_durably(target, json.dumps(evidence, indent=1))
            for old in sorted(target.parent.glob("*.json"))[:-_EVIDENCE_KEPT]:
                old.unlink()
        except OSError as error:
            raise Stop(Reason.LEDGER_UNUSABLE, f"The evidence cannot be saved ({error}). Check the disk.") from error


def investigate(
    run: Run, settings: Settings, dead_run: str | None, check_mode: bool, reported_gpus: Sequence[str] = ()
) -> Snapshot:
    try:
        snapshot = _investigate(run, settings, dead_run, check_mode, reported_gpus)
    except Stop as stop:
        if stop.reason is not Reason.LEDGER_UNUSABLE:
            raise
        snapshot = without_ledger(run, settings, stop, dead_run)
    run.note("investigate", _describe(snapshot))
    return snapshot


def without_ledger(
    run: Run, settings: Settings, trouble: Stop, dead_run: str | None, *, needs_a_fault: bool = True
) -> Snapshot:
    """A broken ledger must not keep a faulty node in service. Raises the trouble unless a fault is certain."""
    try:
        book = ledger.load()
    except Stop:
        book = Ledger()
    if not run.epoch:
        lease.require_free(book, dead_run)
    book.memory.expect(run.scheduler_gpus)
    seen = Inspection.of(book, settings)
    # An Xid that may be over could be one that the ledger knows as repaired.
    if needs_a_fault and all(fault.retirable for fault in seen.diagnosis.faults):
        raise trouble
    standing.tell(run, seen.snapshot, seen.diagnosis, book, settings)
    run.note("precheck", trouble.message.rstrip("."))
    return seen.snapshot


def _investigate(
    run: Run, settings: Settings, dead_run: str | None, check_mode: bool, reported_gpus: Sequence[str]
) -> Snapshot:
    """Stays away from a node under repair, where a probe's open handle would fail the reset."""
    book = ledger.load()
    if not (book.lease and book.lease.run == run.id):
        lease.require_free(book, dead_run)
        lease.await_orphan(settings)
        book = ledger.load()
    book.memory.expect(run.scheduler_gpus)
    # Only here: DCGM's health check can add to the picture, and never decides a repair.
    seen = Inspection.of(book, settings, dcgm_health=settings.dcgm)
    doubts = gpu_count.unaccounted_for(reported_gpus, seen.snapshot, settings.expected_gpus)
    seen.diagnosis = Diagnosis.of([*seen.diagnosis.findings, *doubts])
    if not check_mode:
        with ledger.update() as current:
            # What was seen is out of date if a repair has begun meanwhile.
            if current.epoch == book.epoch:
                current.memory.expect(run.scheduler_gpus)
                seen.enter(current, settings)
    arrivals.notice(book, seen.snapshot)
    standing.tell(run, seen.snapshot, seen.diagnosis, book, settings)
    run.scheduler_gpus = book.memory.scheduler_gpus
    run.unfinished = book.repair.runbook if book.repair else None
    return seen.snapshot


def _describe(snapshot: Snapshot) -> str:
    models = ", ".join(sorted({gpu.name or "unnamed" for gpu in snapshot.gpus}))
    gpus = f"{len(snapshot.gpus)} GPUs ({models})" if snapshot.gpus else "no GPU"
    return f"read {gpus}, driver {snapshot.driver.loaded or 'not loaded'}"
