"""The first step of every repair: take the lease, roll back what a killed run left, diagnose, and decide."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Optional

from ..base.probe import ProcessId
from ..base.records import Record
from ..components.nvidia import fabric
from ..components.registry import diagnose, policy_of
from ..diagnosis import ladder
from ..model.finding import Finding, Verdict
from ..model.node_history import Watermark
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..model.runbooks import (
    BURN_IN,
    HEALTH_CHECK,
    MAINTAIN,
    MITIGATIONS,
    POWER_CAP,
    POWER_CUTS,
    QUARANTINE,
    RESTART_JOB,
    RESTARTS,
    RETURN_TO_SERVICE,
    RMA,
    TESTS,
)
from ..model.settings import Settings
from ..model.snapshot import Snapshot
from . import attempts, guards, inspection, lease, recent_evidence, rollback
from .inspection import Inspection
from .ledger import Attempt, Ledger, LedgerUnwritable, Repair, load_ledger


@dataclass
class Request(Record):
    gpu: Optional[str] = None
    take_over: bool = False
    already_fenced: bool = False
    was_silent: bool = False
    has_acted: bool = False
    rebooted_from: str = ""
    allow_controller: bool = False
    controller: Optional[ProcessId] = None
    dead_run: Optional[str] = None


def begin(run: Run, request: Request, settings: Settings, check_mode: bool) -> Snapshot:
    """Take the lease, roll back what a killed run left, inspect the node, and decide whether to act."""
    guards.stop_switch(settings)
    policy_of(settings)
    if not request.allow_controller:
        guards.not_the_controller(request.controller.boot_id if request.controller else None)
    try:
        return _preview(run, request, settings) if check_mode else _acquire_and_decide(run, request, settings)
    except Stop as stop:
        fences_faults = run.runbook == QUARANTINE or ladder.rung(run.runbook) is not None
        if stop.reason is not Reason.LEDGER_UNUSABLE or not fences_faults:
            raise
        is_ordered = run.force and run.runbook == QUARANTINE
        snapshot = inspection.without_ledger(run, settings, stop, request.dead_run, needs_a_fault=not is_ordered)
        run.ledger_error, run.acts, run.resumes, run.only_releases = stop.message, False, False, False
        run.expires_at = time.time() + settings.lease_time
        return snapshot


def _preview(run: Run, request: Request, settings: Settings) -> Snapshot:
    ledger = load_ledger()
    lease.require_free(ledger, request.dead_run)
    if ledger.rollback:
        run.note("precheck", f"would first restore what an earlier run left: {rollback.describe(ledger.rollback)}")
    ledger.history.expect(run.scheduler_gpus)
    inspected = Inspection.of(ledger, settings)
    attempts.review_interrupted(ledger, inspected, settings)
    _decide(run, request, inspected, ledger, settings)
    return inspected.snapshot


def _acquire_and_decide(run: Run, request: Request, settings: Settings) -> Snapshot:
    # Take the lease first, because an inspection opens the GPUs.
    try:
        lease.acquire(run, settings, request.controller, request.dead_run)
    except LedgerUnwritable:
        _restore_without_lease(run, request, settings)
        raise
    lease.await_orphan(settings)
    _restore(run, settings)
    ledger = load_ledger()
    ledger.history.expect(run.scheduler_gpus)
    inspected = _inspect(run, ledger, settings)
    with lease.held(run, settings) as ledger:
        was_interrupted = attempts.review_interrupted(ledger, inspected, settings)
        ledger.history.expect(run.scheduler_gpus)
        inspected.record(ledger, settings)
        if run.runbook == RMA:
            ledger.history.open(inspected.diagnosis.faults, inspected.snapshot, for_a_case=True)
        rollback.forget_replaced_gpus(ledger, inspected.snapshot, settings)
    if was_interrupted:
        run.note(
            "precheck", f"the {ledger.attempts[-1].runbook} of run {ledger.attempts[-1].run} was cut short, unproven"
        )
        # Restore the GPU settings that were saved for a reboot that never happened.
        _restore(run, settings)
    _decide(run, request, inspected, ledger, settings)
    inspected.save_evidence(run, "found")
    if run.runbook in MITIGATIONS:
        return inspected.snapshot
    with lease.held(run, settings) as ledger:
        _open_repair(run, ledger, inspected.log_mark, request.take_over)
        if ladder.rung(run.runbook) is not None or run.runbook == RETURN_TO_SERVICE:
            ledger.history.needs_imex |= fabric.expects_imex(inspected.snapshot, settings.services)
        if run.runbook == BURN_IN:
            run.arrival = inspection.begin_burn_in(ledger)
    return inspected.snapshot


def _inspect(run: Run, ledger: Ledger, settings: Settings) -> Inspection:
    # Only a repair inspects the node again before it acts.
    if ladder.is_repair(run.runbook) and (snapshot := recent_evidence.take(settings, run.epoch)):
        return Inspection(snapshot, diagnose(snapshot, ledger.history, settings))
    return Inspection.of(ledger, settings)


def _restore(run: Run, settings: Settings) -> None:
    restored = rollback.restore(run, settings)
    if restored.done:
        run.note("precheck", f"restored what an earlier run left: {', '.join(restored.done)}")


def _restore_without_lease(run: Run, request: Request, settings: Settings) -> None:
    """A full disk must not keep the services down that a killed run stopped."""
    ledger = load_ledger()
    if ledger.rollback:
        lease.require_free(ledger, request.dead_run)
        lease.await_orphan(settings)
        rollback.restore(run, settings)


def _decide(run: Run, request: Request, inspected: Inspection, ledger: Ledger, settings: Settings) -> None:
    """Set in the run whether it acts, resumes or only releases. Raises Stop if it does none of these."""
    run.diagnosis = inspected.diagnosis
    if request.gpu:
        run.gpu = guards.resolve_gpu(request.gpu, inspected.snapshot, ledger.history, settings)
    inspection.populate_run(run, inspected.snapshot, inspected.diagnosis, ledger, settings)
    causes = [
        it
        for it in inspected.diagnosis.findings
        if _calls_for(it, run.runbook) and (not run.gpu or it.gpu in (run.gpu, None))
    ]
    if run.change in ledger.changes and settings.is_wanted_driver(inspected.snapshot.driver.loaded):
        raise Stop(Reason.NO_FAULT, f"The node has had the change {run.change} already, so nothing was changed.")
    if run.runbook == HEALTH_CHECK and run.hindrance:
        raise Stop(Reason.NOT_IDLE, f"Not tested: {run.hindrance}.")
    if run.runbook in TESTS:
        run.acts = True
    elif run.runbook == RETURN_TO_SERVICE:
        run.acts = run.only_releases = True
        run.unfinished = MAINTAIN if ledger.repair and ledger.repair.is_unchanged and not ledger.unvalidated else None
    elif ledger.unvalidated and _may_release(run):
        _resume(run, ledger.unvalidated)
    elif _has_been_changed(run, inspected, ledger, settings):
        run.only_releases = True
        run.note("precheck", f"run {ledger.attempts[-1].run} has made the change, so this one only validates")
    elif causes or run.force:
        _refuse_repeat(run, request, inspected, ledger, settings)
        attempts.require_a_try_left(run, ledger)
        _refuse_needless_power_cycle(run, request, inspected)
        run.acts = True
        run.note("precheck", "the fault is confirmed on the node" if causes else "no fault, but forced")
    elif _may_be_fenced(run, request, ledger, inspected) and _may_release(run) and not inspected.diagnosis.faults:
        run.only_releases = True
        run.note("precheck", "no fault is left, but the node may still be fenced")
    else:
        raise _nothing_to_do(run, inspected)


def _has_been_changed(run: Run, inspected: Inspection, ledger: Ledger, settings: Settings) -> bool:
    """A run of this change was validated, and killed before it could record the change as done."""
    last = ledger.attempts[-1] if ledger.attempts and ledger.repair else None
    if not (last and run.runbook == last.runbook == MAINTAIN and last.result == Reason.REPAIRED.value):
        return False
    is_this_change = last.change == run.change and (bool(run.change) or last.incident == run.incident)
    return is_this_change and settings.is_wanted_driver(inspected.snapshot.driver.loaded)


def _calls_for(finding: Finding, runbook: str) -> bool:
    if runbook == POWER_CAP:
        return finding.runbook == POWER_CAP
    return finding.rule == "software_stall" if runbook == RESTART_JOB else finding.verdict is Verdict.FAULTY


def _may_be_fenced(run: Run, request: Request, ledger: Ledger, inspected: Inspection) -> bool:
    # The ledger does not know of a fence that was set while the node was down.
    may_have_been_down = run.runbook in POWER_CUTS and inspected.diagnosis.verdict is not Verdict.UNKNOWN
    return bool(ledger.repair or request.take_over or request.already_fenced or may_have_been_down)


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


def _refuse_repeat(run: Run, request: Request, inspected: Inspection, ledger: Ledger, settings: Settings) -> None:
    """Repeat the result of a repair that already failed, instead of the repair. A restarted runner may ask twice."""
    message = f"{run.runbook} has failed in this incident already. Run the next stronger repair."
    # The runner never chooses a failed repair, so a manual run must have failed since its inspection.
    failed_by_hand = bool(settings.supersedes) and run.runbook in run.failed
    for attempt in reversed(ledger.attempts):
        if (
            attempt.has_failed
            and attempt.runbook == run.runbook
            and (attempt.incident == run.incident or failed_by_hand)
        ):
            raise Stop(Reason(attempt.result or ""), message)
    is_recorded = any((it.incident, it.runbook) == (run.incident, run.runbook) for it in ledger.attempts)
    has_rebooted = bool(request.rebooted_from) and run.boot_id not in (None, request.rebooted_from)
    # A reset leaves its Xid in the log, so that alone does not show that it has failed.
    persists = run.runbook in RESTARTS or not all(it.retirable for it in inspected.diagnosis.faults)
    if (request.has_acted or has_rebooted) and persists and not is_recorded:
        raise Stop(Reason.FAULT_PERSISTS, message)


def _refuse_needless_power_cycle(run: Run, request: Request, inspected: Inspection) -> None:
    is_needless = run.runbook in POWER_CUTS and run.next_runbook != run.runbook
    if is_needless and request.was_silent and not run.force:
        raise guards.wrong_runbook("The node answers again", inspected.diagnosis, run.next_runbook)


def _nothing_to_do(run: Run, inspected: Inspection) -> Stop:
    force = "To act anyway, add -e runbook_force=true."
    if inspected.diagnosis.verdict is Verdict.UNKNOWN:
        return Stop(
            Reason.COULD_NOT_CHECK, f"The node could not be fully checked: {inspected.diagnosis.summary}. {force}"
        )
    if inspected.diagnosis.faults and run.runbook in MITIGATIONS:
        return guards.wrong_runbook(f"{run.runbook} cannot help", inspected.diagnosis, inspected.diagnosis.runbook)
    if inspected.diagnosis.faults:
        advice = "Leave runbook_gpu out to repair that one."
        return Stop(
            Reason.OTHER_FAULT, f"GPU {run.gpu} has no fault, but: {inspected.diagnosis.summary}. {advice} {force}"
        )
    return Stop(Reason.NO_FAULT, f"No fault was found, so nothing was changed. {force}")


def _open_repair(run: Run, ledger: Ledger, mark: Watermark, handed_over: bool) -> None:
    now, earlier = time.time(), ledger.repair
    # Maintenance may wait for days. A fault that is found meanwhile gives the jobs the whole of their time.
    ends_maintenance = earlier and earlier.runbook == MAINTAIN != run.runbook
    since = earlier.since if earlier and earlier.incident == run.incident and not ends_maintenance else now
    # A node that was fenced while it was down may never have been in service with the errors in its log.
    served_until = None if run.only_releases and not (run.acts or handed_over) else mark
    began = earlier.mark if earlier and not handed_over else served_until
    is_unchanged = (earlier.is_unchanged if earlier else run.runbook == MAINTAIN) and not handed_over
    is_unchanged &= run.runbook in (MAINTAIN, RETURN_TO_SERVICE)
    ledger.repair = Repair(earlier.run if earlier else run.id, run.incident, run.runbook, since, began, is_unchanged)
    run.drained_for = now - since
