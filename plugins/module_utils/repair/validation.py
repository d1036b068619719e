"""Positive proof that a node may take work again. Only this closes a fault."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Callable, Iterator, Sequence

from ..acts import freeing
from ..base.outcome import Reason, Stop
from ..base.settings import Settings
from ..diagnosis.finding import HEALTH_CHECK, QUARANTINE, RETURNS, TESTS, Diagnosis, Finding, Verdict
from ..diagnosis.memory import KnownGpu, Watermark
from ..evidence import services
from ..evidence.proof import Level
from . import debts, examination, guards, interrupted, lease
from .inspection import Inspection
from .ledger import Attempt, Ledger, Phase
from .run import Run
from .standing import suspects

Examine = Callable[[Ledger, Sequence[str], Level, Settings], Inspection]


def level_for(run: Run, book: Ledger, settings: Settings) -> Level:
    needs_deep = any(entry.finding.needs_deep_proof for entry in book.memory.faults)
    usual = settings.burn_in_level if run.runbook in RETURNS else settings.validation_level
    return Level.DEEP if needs_deep else Level(run.level or usual)


def require_clear(settings: Settings) -> None:
    """A test's load is its disruptive step, and may come hours after the fence."""
    guards.stop_switch(settings)
    freeing.require_released(lambda holders: services.users(holders, settings.services), settings)


def validate(run: Run, settings: Settings, *, final: bool = True, examine: Examine = examination.examine) -> Inspection:
    """One that is not final only clears the way for more checks: it is quick, and a pass closes nothing."""
    run.validated = False
    book = lease.confirm(run, settings)
    owed = Stop(Reason.RESTORE_FAILED, f"Not restored: {debts.describe(book.debts)}. Fix the cause and run again.")
    # A GPU that is still lost cannot be restored either, and then the fault is what matters.
    if book.debts and not any(debt.is_to_a_gpu for debt in book.debts):
        raise owed
    if run.runbook in TESTS:
        require_clear(settings)
    level = level_for(run, book, settings) if final else Level.QUICK
    lease.confirm(run, replace(settings, lease_time=settings.lease_time + level.load_seconds + level.dcgm_seconds))
    book.memory.expect(run.scheduler_gpus)
    attempt = book.unjudged
    hoped = _as_if_cured(book, attempt, run)
    repaired = sorted(set(attempt.devices) - set(attempt.retired)) if attempt else []
    seen = examine(hoped, repaired, level, replace(settings, dcgm=settings.dcgm and final))
    if run.runbook == HEALTH_CHECK:
        seen.diagnosis = Diagnosis.of(_made_to_last(finding, level) for finding in seen.diagnosis.findings)
    problems = Diagnosis.of(_problems(seen, attempt.mark if attempt else book.repair.mark if book.repair else None))
    run.remaining = seen.diagnosis
    if book.debts and not problems.faults:
        raise owed
    if not problems.findings and not final:
        return seen

    own = [found for found in problems.findings if found.gpu is None or (attempt and found.gpu in attempt.devices)]
    lasting = Diagnosis.of(found for found in own if repaired and found.gpu in {None, *repaired})
    stop = _objection(run, attempt, problems, lasting) if problems.findings else None
    with lease.held(run, settings) as book:
        if run.runbook in TESTS:
            run.tested_at = book.tested_at = seen.snapshot.taken_at
        cured = final and not own
        if cured:
            book.memory = hoped.memory
            book.memory.retired_at.update(dict.fromkeys(attempt.retired if attempt else (), seen.snapshot.taken_at))
        # After "could not check" the attempt stays unjudged, so that the next run looks again and does not act.
        if attempt and (cured or _has_remedy(Diagnosis.of(own))):
            at_fault = suspects(lasting, seen.snapshot, book.memory)
            _judge(book.attempts[-1], stop.reason if stop and own else Reason.REPAIRED, at_fault)
        seen.enter(book, settings)
    seen.keep_as_evidence(run, "not-validated" if stop else "validated")
    if stop:
        raise stop
    run.validated = True
    run.note("validate", examination.proof(seen, level))
    return seen


def _judge(attempt: Attempt, result: Reason, at_fault: Sequence[KnownGpu]) -> None:
    attempt.result = result.value
    # Only now is it known which boards a dead node's power cycle was for.
    if attempt.down_since and not attempt.suspects:
        attempt.suspects = [board.identity for board in at_fault]


def _as_if_cured(book: Ledger, attempt: Attempt | None, run: Run) -> Ledger:
    hoped = copy.deepcopy(book)
    devices, mark = (attempt.devices, attempt.mark) if attempt else ([], Watermark(None, 0))
    hoped.memory.close(devices, mark, forced=run.force or run.runbook in RETURNS)
    return hoped


def _made_to_last(finding: Finding, level: Level) -> Finding:
    """No look will show it again, so it must enter the ledger, and no easier test than this one may close it."""
    if finding.verdict is not Verdict.FAULTY:
        return finding
    needs_deep_proof = finding.needs_deep_proof or level is not Level.QUICK
    return replace(finding, runbook=finding.runbook or QUARANTINE, needs_deep_proof=needs_deep_proof)


def _problems(seen: Inspection, served_until: Watermark | None) -> Iterator[Finding]:
    """A code that we do not know objects only if it is new; an old one was there while the node served."""
    old = served_until.position if served_until and served_until.boot_id == seen.snapshot.boot_id else -1
    for finding in filter(examination.objects, seen.diagnosis.findings):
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
        return interrupted.not_proven(attempt.runbook)
    if _has_remedy(lasting):
        return Stop(Reason.FAULT_PERSISTS, f"Validation failed: {lasting.summary}. It needs a stronger repair.")
    if problems.faults:
        advice = f"Run {problems.runbook} for it." if _has_remedy(problems) else "A person should look."
        return Stop(Reason.OTHER_FAULT, f"Validation found another fault: {problems.summary}. {advice}")
    return Stop(Reason.COULD_NOT_CHECK, f"Health is not proven: {problems.summary}. Fix that and run again.")
