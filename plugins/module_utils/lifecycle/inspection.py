"""Diagnoses a node against its ledger, and records the result in the ledger and in the run."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, field
from typing import Mapping, Sequence

from ..base import host
from ..components import collect, mounts
from ..components.nvidia import fabric, node_checks
from ..components.registry import diagnose, note_counters, summaries, update_baselines
from ..diagnosis import ladder
from ..diagnosis.component import Depth
from ..diagnosis.policy import Thresholds
from ..evidence import services
from ..model.finding import Diagnosis, Verdict
from ..model.load_test import Trial
from ..model.node_history import KnownGpu, NodeHistory, Watermark
from ..model.outcome import Reason, Stop
from ..model.run import Arrival, Domain, Run
from ..model.runbooks import RETURNS, RMA
from ..model.settings import Settings
from ..model.snapshot import Snapshot
from . import guards, lease, recent_evidence
from .ledger import Attempt, Ledger, load_ledger, state_file, update_ledger

_EVIDENCE_FILES_KEPT = 100
_LOST_GPU_RULES = ("gpu_lost", "fallen_off_bus", "xid_79", "driver_hang")


@dataclass
class Inspection:
    snapshot: Snapshot
    diagnosis: Diagnosis
    trials: list[Trial] = field(default_factory=list)
    # The crashed daemons that validation had to start.
    started: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, ledger: Ledger, settings: Settings, *, dcgm_health: bool = False, depth: Depth = Depth.FULL
    ) -> Inspection:
        snapshot = collect.take(settings, ledger.stuck_probes, dcgm_health=dcgm_health, depth=depth)
        return cls(snapshot, diagnose(snapshot, ledger.history, settings))

    @property
    def log_mark(self) -> Watermark:
        """Where the kernel log ended."""
        return Watermark(self.snapshot.boot_id, self.snapshot.log.position)

    def record(self, ledger: Ledger, settings: Settings) -> None:
        """Write the faults to the ledger, so that a reboot hides none. A node with no fault becomes the baseline."""
        ledger.stuck_probes = self.snapshot.stuck_probes
        note_arrival(ledger, self.snapshot)
        ledger.history.open(self.diagnosis.faults, self.snapshot)
        busy = Thresholds.of(settings.thresholds).busy_percent
        ledger.history.take_readings(self.snapshot, services.users(self.snapshot.holders, settings.services), busy)
        note_counters(ledger.history, self.snapshot, settings)
        if not (ledger.is_out and ledger.history.domain):
            ledger.history.domain = self.snapshot.domain or ledger.history.domain
        if self.diagnosis.verdict in (Verdict.HEALTHY, Verdict.DEGRADED):
            update_baselines(ledger.history, self.snapshot, settings)

    def save_evidence(self, run: Run, moment: str) -> None:
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(self.snapshot.taken_at))
        target = state_file(f"evidence/{stamp}-{run.id}-{moment}.json")
        evidence = {
            "format": 1,
            "snapshot": self.snapshot.to_dict(),
            "diagnosis": self.diagnosis.to_dict(),
            "trials": [trial.to_dict() for trial in self.trials],
        }
        try:
            host.write_durably(target, json.dumps(evidence, indent=1))
            for old in sorted(target.parent.glob("*.json"))[:-_EVIDENCE_FILES_KEPT]:
                old.unlink()
        except OSError as error:
            raise Stop(Reason.LEDGER_UNUSABLE, f"The evidence cannot be saved ({error}). Check the disk.") from error


def investigate(
    run: Run,
    settings: Settings,
    dead_run: str | None,
    check_mode: bool,
    reported_gpus: Sequence[str] = (),
    neighbours: Sequence[Mapping[str, str]] = (),
) -> Snapshot:
    """`neighbours` has the states of shared mounts on other nodes."""
    try:
        snapshot = _investigate(run, settings, dead_run, check_mode, reported_gpus, neighbours)
    except Stop as stop:
        if stop.reason is not Reason.LEDGER_UNUSABLE:
            raise
        snapshot = without_ledger(run, settings, stop, dead_run)
    run.note("investigate", _describe(snapshot))
    return snapshot


def without_ledger(
    run: Run, settings: Settings, ledger_error: Stop, dead_run: str | None, *, needs_a_fault: bool = True
) -> Snapshot:
    """Diagnose without the ledger, so that a faulty node is still fenced.

    Raises `ledger_error` unless a fault is certain.
    """
    try:
        ledger = load_ledger()
    except Stop:
        ledger = Ledger()
    if not run.epoch:
        lease.require_free(ledger, dead_run)
    ledger.history.expect(run.scheduler_gpus)
    inspected = Inspection.of(ledger, settings)
    # Only the ledger could say whether an old Xid has been repaired.
    if needs_a_fault and all(fault.retirable for fault in inspected.diagnosis.faults):
        raise ledger_error
    populate_run(run, inspected.snapshot, inspected.diagnosis, ledger, settings)
    run.note("precheck", ledger_error.message.rstrip("."))
    return inspected.snapshot


def _investigate(
    run: Run,
    settings: Settings,
    dead_run: str | None,
    check_mode: bool,
    reported_gpus: Sequence[str],
    neighbours: Sequence[Mapping[str, str]],
) -> Snapshot:
    """Refuses a node under repair, because a probe that has a GPU open would make the reset fail."""
    ledger = load_ledger()
    if not (ledger.lease and ledger.lease.run == run.id):
        lease.require_free(ledger, dead_run)
        lease.await_orphan(settings)
        ledger = load_ledger()
    ledger.history.expect(run.scheduler_gpus)
    # Only an investigation runs DCGM's health check, which adds detail and never decides a repair.
    inspected = Inspection.of(ledger, settings, dcgm_health=settings.dcgm)
    if neighbours:
        mounts.compare(inspected.snapshot, neighbours)
        inspected.diagnosis = diagnose(inspected.snapshot, ledger.history, settings)
    implied = node_checks.count_implied_by_alerts(reported_gpus, inspected.snapshot, ledger.history)
    if implied and not settings.expected_gpus:
        ledger.history.alerted_gpus = implied
        inspected.diagnosis = diagnose(inspected.snapshot, ledger.history, settings)
    missing = node_checks.unaccounted_for(reported_gpus, inspected.snapshot, ledger.history, settings.expected_gpus)
    inspected.diagnosis = inspected.diagnosis.adding(missing)
    if not check_mode:
        with update_ledger() as current:
            # The inspection is stale if a repair has started meanwhile.
            if current.epoch == ledger.epoch:
                current.history.expect(run.scheduler_gpus)
                current.history.alerted_gpus = ledger.history.alerted_gpus
                inspected.record(current, settings)
    note_arrival(ledger, inspected.snapshot)
    populate_run(run, inspected.snapshot, inspected.diagnosis, ledger, settings)
    run.scheduler_gpus = ledger.history.scheduler_gpus
    run.unfinished = ledger.repair.runbook if ledger.repair else None
    # A drain ends work that hangs, so that must be judged afresh, as must whatever an earlier run has left.
    is_simple = not (run.has_lost_gpu or run.hung_work or ledger.rollback or ledger.unvalidated)
    # Any other fault may be gone at a second reading, and must not cost a job.
    is_logged = any(it.logged_at is not None and it.runbook == run.next_runbook for it in inspected.diagnosis.faults)
    if settings.supersedes and is_logged and is_simple and not check_mode:
        recent_evidence.save(inspected.snapshot, settings, ledger.epoch)
    return inspected.snapshot


def _describe(snapshot: Snapshot) -> str:
    models = ", ".join(sorted({gpu.name or "unnamed" for gpu in snapshot.gpus}))
    gpus = f"{len(snapshot.gpus)} GPUs ({models})" if snapshot.gpus else "no GPU"
    return ", ".join((f"read {gpus}, driver {snapshot.driver.loaded or 'not loaded'}", *summaries(snapshot)))


def populate_run(run: Run, snapshot: Snapshot, diagnosis: Diagnosis, ledger: Ledger, settings: Settings) -> None:
    """Record the diagnosis, the suspect GPUs, their repair history and hung jobs on the run."""
    run.diagnosis, run.hostname = diagnosis, snapshot.hostname
    run.boot_id, run.uptime = snapshot.boot_id, snapshot.uptime
    on_bus = sum(not device.is_switch for device in snapshot.bus)
    run.gpu_count = settings.expected_gpus or max(on_bus, len(snapshot.gpus), len(ledger.history.healthy))
    run.mig_gpus = sum(gpu.uses_mig for gpu in snapshot.gpus)
    if domain := snapshot.domain or ledger.history.domain:
        cost = fabric.cost_to_domain(snapshot, domain, run.gpu_count)
        run.domain = Domain(domain, snapshot.imex.nodes if snapshot.imex else 0, cost)
    run.suspects = suspects(diagnosis, snapshot, ledger.history, run.gpu)
    if run.runbook == RMA:
        returnable = [it.device for it in diagnosis.faults if RMA in (it.runbook, *it.ladder)]
        run.suspects = [it for it in run.suspects if not it.device or it.device in returnable]
    returns = (it.started_at for it in ledger.attempts if it.runbook in RETURNS and _worked(it))
    run.probation_since = max((snapshot.taken_at - settings.probation, 0, *returns))
    past = [it for it in ledger.attempts if it.started_at > run.probation_since and _concerned(it, run.suspects)]
    run.failed = [it.runbook for it in past if it.has_failed]
    run.on_probation = [it.runbook for it in past if _worked(it) and it.devices != it.retired]
    run.next_runbook = ladder.choose(diagnosis, run.failed, run.on_probation, is_guest=run.is_guest)
    run.tested_at, run.arrival = ledger.tested_at, ledger.arrival
    run.hindrance = guards.why_not_idle(snapshot, diagnosis, ledger, settings)
    _find_hung_work(run, snapshot, diagnosis, settings)


def suspects(
    diagnosis: Diagnosis, snapshot: Snapshot, history: NodeHistory, named: str | None = None
) -> list[KnownGpu]:
    """The parts at fault. A lost GPU cannot report its serial, so that comes from the healthy baseline."""
    faults = [it for it in diagnosis.faults if it.runbook == RMA] or diagnosis.faults
    addresses = [named] if named else dict.fromkeys(fault.gpu for fault in faults if fault.gpu)
    found = []
    for address in addresses:
        gpu = snapshot.gpu(address)
        found.append(
            KnownGpu.of(gpu)
            if gpu and gpu.serial
            else history.known(address) or KnownGpu(address, gpu.uuid if gpu else "")
        )
    devices = {
        str(it.device): KnownGpu(str(it.device), "", name=it.device.kind, device=it.device)
        for it in faults
        if it.device and not named and it.runbook == diagnosis.runbook
    }
    return [*found, *devices.values()]


def _worked(attempt: Attempt) -> bool:
    return bool(attempt.result and Reason(attempt.result) is Reason.REPAIRED)


def _concerned(attempt: Attempt, boards: list[KnownGpu]) -> bool:
    """Whether the attempt was for these GPUs. It does not count for a replacement, or a peer that was reset too."""
    if attempt.suspects is None:
        return False
    return any(board.identity in attempt.suspects for board in boards) if boards else not attempt.suspects


def _find_hung_work(run: Run, snapshot: Snapshot, diagnosis: Diagnosis, settings: Settings) -> None:
    run.has_lost_gpu = any(fault.rule in _LOST_GPU_RULES and not fault.retirable for fault in diagnosis.faults)
    stalled = {it.gpu for it in diagnosis.findings if it.rule == "software_stall"}
    if run.has_lost_gpu or stalled:
        working = {gpu.minor for gpu in snapshot.gpus if not gpu.lost and gpu.pci not in stalled}
        users = services.users(snapshot.holders, settings.services)
        run.hung_work = [key for it in users if not working.issuperset(it.minors) for key in it.work_keys]


def note_arrival(ledger: Ledger, snapshot: Snapshot) -> None:
    """Record when these GPUs were first seen. A new GPU restarts the clock, unless a burn-in is in progress."""
    boards, arrival = {gpu.uuid for gpu in snapshot.gpus}, ledger.arrival
    if arrival and (not arrival.boards or (arrival.burn_ins and not arrival.accepted_at)):
        arrival.boards = sorted({*arrival.boards, *boards})
    elif not arrival or not boards.issubset(arrival.boards):
        ledger.arrival = Arrival(sorted(boards), snapshot.taken_at)


def begin_burn_in(ledger: Ledger) -> Arrival | None:
    """Count a burn-in. The time to service restarts if the node was accepted or repaired since it was first seen."""
    if ledger.arrival:
        was_repaired = any(it.started_at > ledger.arrival.first_seen_at for it in ledger.attempts)
        if ledger.arrival.accepted_at or (was_repaired and not ledger.arrival.burn_ins):
            ledger.arrival = Arrival(ledger.arrival.boards, time.time())
        ledger.arrival.burn_ins += 1
    return ledger.arrival


def close_arrival(ledger: Ledger, reason: Reason) -> None:
    if ledger.arrival and reason is Reason.ACCEPTED:
        ledger.arrival.accepted_at = time.time()
    elif ledger.arrival and reason is Reason.RETURNED:
        ledger.arrival.burn_ins = 0
