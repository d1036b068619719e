"""Positive proof that a node may take work again. Only this closes a fault."""

from __future__ import annotations

import copy
from dataclasses import replace
from statistics import median
from typing import Callable, Iterator, Sequence

from ..base import host
from ..base.probe import Report
from ..components import collect
from ..components.nvidia import dcgm, load_checks, stress
from ..components.nvidia.dcgm import unproven
from ..components.registry import diagnose, policy_of, unread_components
from ..evidence import services
from ..model.finding import Diagnosis, Finding, Verdict
from ..model.load_test import Level, Trial
from ..model.node_history import KnownGpu, Watermark
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..model.runbooks import HEALTH_CHECK, QUARANTINE, RETURNS, TESTS
from ..model.settings import Settings
from ..model.snapshot import DcgmStatus, Snapshot
from . import attempts, guards, lease, quiesce, rollback
from .inspection import Inspection, suspects
from .ledger import Attempt, Ledger, Phase

Examine = Callable[[Ledger, Sequence[str], Level, Settings], Inspection]


def examine(ledger: Ledger, repaired: Sequence[str], level: Level, settings: Settings) -> Inspection:
    idle = host.poll(lambda: Inspection.of(ledger, settings), _has_settled, settings.settle_timeout)
    if "NVML" in idle.snapshot.unread:
        return idle
    ledger.history.accept_uncorrected(repaired, idle.snapshot)
    trials = stress.run([gpu for gpu in idle.snapshot.gpus if not gpu.lost], level, settings.probe_timeout)
    dcgm = _ask_dcgm(idle.snapshot, trials, level, settings)
    # The counters and the log keep whatever the work stirred up.
    after = collect.take(settings, [it.survivor for it in trials if it.survivor])
    after.dcgm_diagnostic = next(iter(dcgm.items), None)
    if dcgm.error:
        after.unread["DCGM's diagnostic"] = f"{dcgm.error} (runbook_dcgm=false does without it)"
    policy = policy_of(settings)
    findings = [
        *diagnose(after, ledger.history, settings).findings,
        *map(policy.apply, load_checks.check(trials, idle.snapshot, after, ledger.history, policy.thresholds)),
    ]
    if after.dcgm_diagnostic is not None:
        findings += unproven(after.dcgm_diagnostic, level.dcgm_level, [gpu.pci for gpu in after.gpus])
    return Inspection(after, Diagnosis.of(findings), trials)


def objects(finding: Finding) -> bool:
    return finding.verdict in (Verdict.FAULTY, Verdict.UNKNOWN)


def proof(inspected: Inspection, level: Level) -> str:
    """Names only what was really checked, and what was not."""
    snapshot, trials, gpus = inspected.snapshot, inspected.trials, inspected.snapshot.gpus
    links = sum(len(gpu.nvlinks or ()) for gpu in gpus)
    tested = {it.pci for it in trials}
    untested = ", ".join(snapshot.label(gpu.pci) for gpu in gpus if gpu.pci not in tested)
    dcgm = snapshot.dcgm_diagnostic or []
    passed = {it.test for it in dcgm} - {it.test for it in dcgm if it.status is not DcgmStatus.PASS}
    remarks = [finding.message for finding in inspected.diagnosis.findings if finding.verdict is Verdict.DEGRADED]
    proven = {
        f"{len(gpus)} GPUs answer" if len(gpus) != 1 else "1 GPU answers": True,
        f"{len(tested)} passed the {level.value} load test{_figures(trials)}": trials,
        f"no load test on {untested}, since MIG is on with no device": untested,
        f"DCGM level {level.dcgm_level} passed {' and '.join(sorted(passed))}": passed,
        "no new Xid": True,
        "no pending repair": any(gpu.remap_pending is False or gpu.retirement_pending is False for gpu in gpus),
        "no new ECC error": any(gpu.ecc_volatile for gpu in gpus),
        f"{links} NVLinks up": links,
        "fabric joined": any(gpu.fabric_state for gpu in gpus),
        "Fabric Manager running": snapshot.fabric_manager_runs,
    }
    return ", ".join(claim for claim, checked in proven.items() if checked) + "".join(
        f"; but {it}" for it in remarks[:2]
    )


def _has_settled(inspected: Inspection) -> bool:
    pending = [found.may_settle for found in inspected.diagnosis.findings if objects(found)]
    return not any(pending) or not all(pending)


def _ask_dcgm(snapshot: Snapshot, trials: Sequence[Trial], level: Level, settings: Settings) -> dcgm.Answer:
    """DCGM refuses GPUs under MIG, and has nothing to add once the load test has failed."""
    if not settings.dcgm or any(gpu.uses_mig for gpu in snapshot.gpus) or not all(it.passed for it in trials):
        return Report([])
    return host.poll(
        lambda: dcgm.answer(dcgm.ask_diagnostic(level.dcgm_level, level.dcgm_seconds), snapshot),
        # The repair has only just started its engine again.
        lambda answer: not dcgm.is_silent(answer),
        settings.settle_timeout,
    )


def _figures(trials: Sequence[Trial]) -> str:
    if not trials:
        return ""
    return f" ({min(it.share for it in trials):.0%} of memory at {median(it.memory_speed for it in trials):.0f} GB/s)"


def level_for(run: Run, ledger: Ledger, settings: Settings) -> Level:
    needs_deep = any(entry.finding.needs_deep_proof for entry in ledger.history.faults)
    usual = settings.burn_in_level if run.runbook in RETURNS else settings.validation_level
    return Level.DEEP if needs_deep else Level(run.level or usual)


def require_clear(settings: Settings) -> None:
    """A test's load is its disruptive step, and may come hours after the fence."""
    guards.stop_switch(settings)
    quiesce.require_released(lambda holders: services.users(holders, settings.services), settings)


def validate(run: Run, settings: Settings, *, final: bool = True, examine: Examine = examine) -> Inspection:
    """One that is not final only clears the way for more checks: it is quick, and a pass closes nothing."""
    run.validated = False
    ledger = lease.confirm(run, settings)
    owed = Stop(
        Reason.RESTORE_FAILED, f"Not restored: {rollback.describe(ledger.rollback)}. Fix the cause and run again."
    )
    # A GPU that is still lost cannot be restored either, and then the fault is what matters.
    if ledger.rollback and not any(item.is_gpu_setting for item in ledger.rollback):
        raise owed
    if run.runbook in TESTS:
        require_clear(settings)
    level = level_for(run, ledger, settings) if final else Level.QUICK
    lease.confirm(run, replace(settings, lease_time=settings.lease_time + level.load_seconds + level.dcgm_seconds))
    ledger.history.expect(run.scheduler_gpus)
    attempt = ledger.unvalidated
    hoped = _as_if_cured(ledger, attempt, run)
    repaired = sorted(set(attempt.devices) - set(attempt.retired)) if attempt else []
    inspected = examine(hoped, repaired, level, replace(settings, dcgm=settings.dcgm and final))
    _require_readings(inspected, [it.finding for it in ledger.history.faults if it not in hoped.history.faults])
    if run.runbook == HEALTH_CHECK:
        inspected.diagnosis = Diagnosis.of(_made_to_last(finding, level) for finding in inspected.diagnosis.findings)
    problems = Diagnosis.of(
        _problems(inspected, attempt.mark if attempt else ledger.repair.mark if ledger.repair else None)
    )
    run.remaining = inspected.diagnosis
    if ledger.rollback and not problems.faults:
        raise owed
    if not problems.findings and not final:
        return inspected

    own = [found for found in problems.findings if found.target in (None, *(attempt.devices if attempt else ()))]
    lasting = Diagnosis.of(found for found in own if repaired and found.target in {None, *repaired})
    stop = _objection(run, attempt, problems, lasting) if problems.findings else None
    with lease.held(run, settings) as ledger:
        if run.runbook in TESTS:
            run.tested_at = ledger.tested_at = inspected.snapshot.taken_at
        cured = final and not own
        if cured:
            ledger.history = hoped.history
            ledger.history.retired_at.update(
                dict.fromkeys(attempt.retired if attempt else (), inspected.snapshot.taken_at)
            )
        # After "could not check" the attempt stays unjudged, so that the next run looks again and does not act.
        if attempt and (cured or _has_remedy(Diagnosis.of(own))):
            at_fault = suspects(lasting, inspected.snapshot, ledger.history)
            _judge(ledger.attempts[-1], stop.reason if stop and own else Reason.REPAIRED, at_fault)
        inspected.record(ledger, settings)
    inspected.save_evidence(run, "not-validated" if stop else "validated")
    if stop:
        raise stop
    run.validated = True
    run.note("validate", proof(inspected, level))
    return inspected


def _require_readings(inspected: Inspection, closing: Sequence[Finding]) -> None:
    """A device's fault must not close while a component cannot be read."""
    if any(fault.device for fault in closing):
        inspected.diagnosis = Diagnosis.of([*inspected.diagnosis.findings, *unread_components(inspected.snapshot)])


def _judge(attempt: Attempt, result: Reason, at_fault: Sequence[KnownGpu]) -> None:
    attempt.result = result.value
    # Only now is it known which boards a dead node's power cycle was for.
    if attempt.down_since and not attempt.suspects:
        attempt.suspects = [board.identity for board in at_fault]


def _as_if_cured(ledger: Ledger, attempt: Attempt | None, run: Run) -> Ledger:
    hoped = copy.deepcopy(ledger)
    devices, mark = (attempt.devices, attempt.mark) if attempt else ([], Watermark(None, 0))
    hoped.history.close(devices, mark, forced=run.force or run.runbook in RETURNS)
    return hoped


def _made_to_last(finding: Finding, level: Level) -> Finding:
    """No look will show it again, so it must enter the ledger, and no easier test than this one may close it."""
    if finding.verdict is not Verdict.FAULTY:
        return finding
    needs_deep_proof = finding.needs_deep_proof or level is not Level.QUICK
    return replace(finding, runbook=finding.runbook or QUARANTINE, needs_deep_proof=needs_deep_proof)


def _problems(inspected: Inspection, served_until: Watermark | None) -> Iterator[Finding]:
    """A code that we do not know objects only if it is new; an old one was there while the node served."""
    old = served_until.position if served_until and served_until.boot_id == inspected.snapshot.boot_id else -1
    for finding in filter(objects, inspected.diagnosis.findings):
        if finding.verdict is Verdict.FAULTY or finding.logged_at is None or finding.logged_at > old:
            yield finding


def _has_remedy(diagnosis: Diagnosis) -> bool:
    return bool(diagnosis.faults) and diagnosis.runbook not in (None, QUARANTINE)


def _objection(run: Run, attempt: Attempt | None, problems: Diagnosis, lasting: Diagnosis) -> Stop:
    """Only a fault on what was repaired calls for a stronger repair."""
    if run.runbook in TESTS and problems.faults:
        again = "Have it mended, and run burn_in again."
        advice = "Run remediate." if run.runbook == HEALTH_CHECK else again
        return Stop(Reason.TEST_FAILED, f"It failed the test: {problems.summary}. {advice}")
    if _has_remedy(lasting) and attempt and attempt.phase is Phase.ISSUED:
        return attempts.not_proven(attempt.runbook)
    if _has_remedy(lasting):
        return Stop(Reason.FAULT_PERSISTS, f"Validation failed: {lasting.summary}. It needs a stronger repair.")
    if problems.faults:
        advice = f"Run {problems.runbook} for it." if _has_remedy(problems) else "A person should look."
        return Stop(Reason.OTHER_FAULT, f"Validation found another fault: {problems.summary}. {advice}")
    return Stop(Reason.COULD_NOT_CHECK, f"Health is not proven: {problems.summary}. Fix that and run again.")
