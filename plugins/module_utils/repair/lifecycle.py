"""The first and the last step of every repair, on the node."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Optional

from ..base import host
from ..base.outcome import NO_RESTART, Reason, Status, Stop
from ..base.process import ProcessId
from ..base.records import Record
from ..base.settings import Settings
from ..diagnosis.finding import (
    BURN_IN,
    HEALTH_CHECK,
    MAINTAIN,
    MITIGATIONS,
    POWER_CAP,
    POWER_CYCLE,
    QUARANTINE,
    RESTART_JOB,
    RETURN_TO_SERVICE,
    RMA,
    TESTS,
    Finding,
    Verdict,
)
from ..diagnosis.ladder import rung
from ..diagnosis.memory import Watermark
from ..diagnosis.policy import Policy
from ..evidence.snapshot import Snapshot
from . import arrivals, debts, guards, interrupted, lease, ledger, standing
from .inspection import Inspection, without_ledger
from .ledger import Attempt, Ledger, Repair
from .run import Run


@dataclass
class Request(Record):
    gpu: Optional[str] = None
    take_over: bool = False
    already_fenced: bool = False
    was_silent: bool = False
    allow_controller: bool = False
    controller: Optional[ProcessId] = None
    dead_run: Optional[str] = None


def begin(run: Run, request: Request, settings: Settings, check_mode: bool) -> Snapshot:
    """Take the node, put right what a killed run left, look, and decide whether there is work."""
    guards.stop_switch(settings)
    Policy.of(settings.rules, settings.thresholds)
    if not request.allow_controller:
        guards.not_the_controller(request.controller.boot_id if request.controller else None)
    try:
        return _preview(run, request, settings) if check_mode else _take(run, request, settings)
    except Stop as stop:
        fences_faults = run.runbook == QUARANTINE or rung(run.runbook) is not None
        if stop.reason is not Reason.LEDGER_UNUSABLE or not fences_faults:
            raise
        is_ordered = run.force and run.runbook == QUARANTINE
        snapshot = without_ledger(run, settings, stop, request.dead_run, needs_a_fault=not is_ordered)
        run.ledger_error, run.acts, run.resumes, run.only_releases = stop.message, False, False, False
        run.expires_at = time.time() + settings.lease_time
        return snapshot


def _preview(run: Run, request: Request, settings: Settings) -> Snapshot:
    book = ledger.load()
    lease.require_free(book, request.dead_run)
    if book.debts:
        run.note("precheck", f"would first restore what an earlier run left: {debts.describe(book.debts)}")
    book.memory.expect(run.scheduler_gpus)
    seen = Inspection.of(book, settings)
    interrupted.review(book, seen, settings)
    return _decide(run, request, seen, book, settings)


def _take(run: Run, request: Request, settings: Settings) -> Snapshot:
    # The lease comes before the look, because looking opens the GPUs.
    lease.acquire(run, settings, request.controller, request.dead_run)
    lease.await_orphan(settings)
    _restore(run, settings)
    book = ledger.load()
    book.memory.expect(run.scheduler_gpus)
    seen = Inspection.of(book, settings)
    with lease.held(run, settings) as book:
        was_not_made = interrupted.review(book, seen, settings)
        book.memory.expect(run.scheduler_gpus)
        seen.enter(book, settings)
        debts.forget_replaced_gpus(book, seen.snapshot, settings)
    if was_not_made:
        run.note("precheck", f"the {book.attempts[-1].runbook} of run {book.attempts[-1].run} was cut short, unproven")
        # What was kept for the boot that never came.
        _restore(run, settings)
    _decide(run, request, seen, book, settings)
    seen.keep_as_evidence(run, "found")
    if run.runbook in MITIGATIONS:
        return seen.snapshot
    with lease.held(run, settings) as book:
        _open_repair(run, book, Watermark(seen.snapshot.boot_id, seen.snapshot.log.position), request.take_over)
        if run.runbook == BURN_IN:
            run.arrival = arrivals.begin_burn_in(book)
    return seen.snapshot


def _restore(run: Run, settings: Settings) -> None:
    repaid = debts.repay(run, settings)
    if repaid.done:
        run.note("precheck", f"restored what an earlier run left: {', '.join(repaid.done)}")


def _decide(run: Run, request: Request, seen: Inspection, book: Ledger, settings: Settings) -> Snapshot:
    run.diagnosis = seen.diagnosis
    if request.gpu:
        run.gpu = guards.resolve_gpu(request.gpu, seen.snapshot, book.memory, settings)
    standing.tell(run, seen.snapshot, seen.diagnosis, book, settings)
    causes = [
        it
        for it in seen.diagnosis.findings
        if _calls_for(it, run.runbook) and (not run.gpu or it.gpu in (run.gpu, None))
    ]
    is_repair = run.runbook not in MITIGATIONS
    if run.change and run.change in book.changes:
        raise Stop(Reason.NO_FAULT, f"The node has had the change {run.change} already, so nothing was changed.")
    if run.runbook == HEALTH_CHECK and run.hindrance:
        raise Stop(Reason.NOT_IDLE, f"Not tested: {run.hindrance}.")
    if run.runbook in TESTS:
        run.acts = True
    elif run.runbook == RETURN_TO_SERVICE:
        run.acts = run.only_releases = True
    elif book.unjudged and is_repair and run.runbook != RMA:
        _resume(run, book.unjudged)
    elif causes or run.force:
        _refuse_repeat(run, book, settings)
        interrupted.require_a_try_left(run, book)
        _refuse_needless_power_cycle(run, request, seen)
        run.acts = True
        run.note("precheck", "the fault is confirmed on the node" if causes else "no fault, but forced")
    elif _may_be_fenced(run, request, book, seen) and _may_release(run) and not seen.diagnosis.faults:
        run.only_releases = True
        run.note("precheck", "no fault is left, but the node may still be fenced")
    else:
        raise _nothing_to_do(run, seen)
    return seen.snapshot


def _calls_for(finding: Finding, runbook: str) -> bool:
    if runbook == POWER_CAP:
        return finding.runbook == POWER_CAP
    return finding.rule == "software_stall" if runbook == RESTART_JOB else finding.verdict is Verdict.FAULTY


def _may_be_fenced(run: Run, request: Request, book: Ledger, seen: Inspection) -> bool:
    # A fence that was put up while the node was down is in no ledger.
    may_have_been_down = run.runbook == POWER_CYCLE and seen.diagnosis.verdict is not Verdict.UNKNOWN
    return bool(book.repair or request.take_over or request.already_fenced or may_have_been_down)


def _may_release(run: Run) -> bool:
    return run.runbook not in (*MITIGATIONS, RMA)


def _resume(run: Run, attempt: Attempt) -> None:
    if run.runbook == MAINTAIN and (attempt.runbook, attempt.change) != (MAINTAIN, run.change):
        earlier = f"{attempt.runbook} {attempt.change}".strip()
        raise Stop(Reason.OTHER_FAULT, f"A run of {earlier} is unfinished here. Run that to its end first.")
    run.resumes, run.resumed_runbook, run.awaits_boot = True, attempt.runbook, attempt.awaits_boot
    # The node may be in its new boot already.
    run.boot_id = attempt.mark.boot_id if attempt.awaits_boot else run.boot_id
    run.note("precheck", f"run {attempt.run} has acted already, so this one only validates")


def _refuse_repeat(run: Run, book: Ledger, settings: Settings) -> None:
    """A runner that died before it heard the verdict asks again. It gets the verdict, not a second action."""
    # The runner never chooses what has failed, so a run by hand has come between its look and this run.
    was_overtaken = bool(settings.supersedes) and run.runbook in run.failed
    for attempt in reversed(book.attempts):
        if (
            attempt.has_failed
            and attempt.runbook == run.runbook
            and (attempt.incident == run.incident or was_overtaken)
        ):
            message = f"{run.runbook} has failed in this incident already. It needs a stronger repair."
            raise Stop(Reason(attempt.result or ""), message)


def _refuse_needless_power_cycle(run: Run, request: Request, seen: Inspection) -> None:
    is_needless = run.runbook == POWER_CYCLE and run.next_runbook != POWER_CYCLE
    if is_needless and request.was_silent and not run.force:
        needs = run.next_runbook or "a person"
        raise Stop(Reason.WRONG_RUNBOOK, f"The node answers again: {seen.diagnosis.summary}. It needs {needs}.")


def _nothing_to_do(run: Run, seen: Inspection) -> Stop:
    force = "To act all the same, add -e runbook_force=true."
    if seen.diagnosis.verdict is Verdict.UNKNOWN:
        return Stop(Reason.COULD_NOT_CHECK, f"No fault is proven, nor is health: {seen.diagnosis.summary}. {force}")
    if seen.diagnosis.faults and run.runbook in MITIGATIONS:
        needs = seen.diagnosis.runbook or "a person"
        return Stop(Reason.WRONG_RUNBOOK, f"{run.runbook} cannot help: {seen.diagnosis.summary}. It needs {needs}.")
    if seen.diagnosis.faults:
        advice = "Leave runbook_gpu out to repair that one."
        return Stop(Reason.OTHER_FAULT, f"GPU {run.gpu} has no fault, but: {seen.diagnosis.summary}. {advice} {force}")
    return Stop(Reason.NO_FAULT, f"No fault was found, so nothing was changed. {force}")


def _open_repair(run: Run, book: Ledger, mark: Watermark, handed_over: bool) -> None:
    now, earlier = time.time(), book.repair
    since = earlier.since if earlier and earlier.incident == run.incident else now
    # A node that was fenced while it was down may never have served with what is in its log.
    served_until = None if run.only_releases and not (run.acts or handed_over) else mark
    began = earlier.mark if earlier and not handed_over else served_until
    book.repair = Repair(earlier.run if earlier else run.id, run.incident, run.runbook, since, began)
    run.drained_for = now - since


def finish(run: Run, reason: Reason, settings: Settings) -> None:
    """Restore anything still owed, close the repair if it is over, and give the node back."""
    book = ledger.load()
    # By the ledger, not the run: a step that failed has not handed its lease on.
    if not book.lease or book.lease.run != run.id:
        return
    run.epoch = book.epoch
    if reason in NO_RESTART and book.unjudged and book.unjudged.awaits_boot:
        with lease.held(run, settings) as book:
            attempt = book.attempts[-1]
            # A node that has lost its power does not stay in its boot, whatever the BMC said.
            was_not_cut = attempt.runbook == POWER_CYCLE and attempt.mark.boot_id == host.boot_id()
            attempt.result = (Reason.ACT_UNPROVEN if was_not_cut else reason).value
    if reason is not Reason.ACTION_IN_FLIGHT:
        lease.await_orphan(settings)
        repaid = debts.repay(run, settings)
        if repaid.done:
            run.note("restore", f"restored {', '.join(repaid.done)}")
    with lease.held(run, settings) as book:
        if run.change and reason is Reason.MAINTAINED:
            book.changes.append(run.change)
        arrivals.end(book, reason)
        if (
            book.repair
            and run.runbook not in MITIGATIONS
            and _repair_is_over(book.repair, run, reason)
            and not book.debts
        ):
            book.repair = None
        book.lease = None


def _repair_is_over(repair: Repair, run: Run, reason: Reason) -> bool:
    if run.runbook == HEALTH_CHECK and not run.acts:
        return False  # It passed the node over, and has opened nothing.
    if reason.status.succeeded or reason.status is Status.CANCELLED:
        return True
    # A scheduler that did not answer may have taken the fence all the same.
    return repair.run == run.id and not run.fenced and reason.status is not Status.UNKNOWN
