"""The last step of every run: its outcome, and the release of the lease."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Mapping

from ..base import host
from ..diagnosis import ladder
from ..model import finding, runbooks
from ..model.job import Fate
from ..model.outcome import NO_RESTART, Reason, Status
from ..model.run import FACT, Outcome, Run
from ..model.runbooks import HEALTH_CHECK, MITIGATIONS, POWER_CUTS
from ..model.settings import Settings
from . import inspection, lease, rollback
from .ledger import Repair, load_ledger

_AFTER_REPAIR = "After the repair, run return_to_service."
_STAYS_FENCED = " The node stays fenced."
_ENDINGS = {
    runbooks.QUARANTINE: (
        Reason.QUARANTINED,
        f"The node is out of service until an operator repairs it. {_AFTER_REPAIR}",
    ),
    runbooks.RMA: (Reason.CASE_FILED, f"The node is out of service, and its RMA case is filed. {_AFTER_REPAIR}"),
    runbooks.RETURN_TO_SERVICE: (Reason.RETURNED, "The node passed its tests and is back in service."),
    runbooks.MAINTAIN: (Reason.MAINTAINED, "The node was changed and validated, and is back in service."),
    runbooks.HEALTH_CHECK: (Reason.TESTED, "The node passed its test and is back in service."),
    runbooks.BURN_IN: (Reason.ACCEPTED, "The node passed its burn-in, was accepted and is in service."),
    runbooks.POWER_CAP: (
        Reason.POWER_LIMIT_SET,
        "The node was neither fenced nor released. A cap lasts until it is lifted.",
    ),
    runbooks.RESTART_JOB: (
        Reason.JOB_RESTARTED,
        "The job is back in the queue. The node was neither fenced nor released.",
    ),
}


def conclude(node: str, run: Run, failure: Mapping[str, Any], failed_task: str, check_mode: bool) -> Outcome:
    """Build the run's outcome. `failure` is the result of the task that stopped the run, or empty if none did."""
    reason, message = _failed(failure, failed_task) if failure else _completed(run, check_mode)
    if reason in (Reason.FENCE_LIFTED, Reason.FOREIGN_FENCE):
        run = replace(run, fenced=False, fenced_by_other=reason is Reason.FOREIGN_FENCE)
    if run.fenced and not reason.status.succeeded:
        message += _STAYS_FENCED
    if run.is_spare:
        message = message.replace("back in service", "back in its spare pool")
    return Outcome(node, reason.status, reason, message, run)


def _failed(failure: Mapping[str, Any], task: str) -> tuple[Reason, str]:
    if "stop_reason" in failure:
        return Reason(failure["stop_reason"]), failure["msg"]
    # Its own message stays out of the outcome: a site's task may have failed under no_log.
    subject = f'The task "{task}"' if task else "A hook's file, or an unnamed task in it,"
    return Reason.HOOK_FAILED, f"{subject} failed. Read its output, fix the cause and run again."


def _completed(run: Run, check_mode: bool) -> tuple[Reason, str]:
    if run.runbook == "investigate" and run.diagnosis:
        runbook = _next_runbook(run, run.unfinished)
        advice = f" Run {runbook}." if runbook else ""
        return (Reason.DIAGNOSED, f"The verdict is {run.diagnosis.verdict.value}: {run.diagnosis.summary}.{advice}")
    if check_mode:
        return Reason.CHECK_MODE, "Nothing was changed. Run without --check to do this."
    if run.node_is_down and not run.fenced:
        return Reason.UNREACHABLE, "The node cannot be reached, and with no scheduler it can be fenced only there."
    if run.runbook == runbooks.RESTART_JOB and any(job.fate is Fate.END for job in run.jobs):
        return Reason.JOB_ENDED, "The job was cancelled; tell its owner. The node was neither fenced nor released."
    if run.runbook in _ENDINGS and (run.acts or run.resumes or run.runbook in (runbooks.QUARANTINE, runbooks.MAINTAIN)):
        return _ENDINGS[run.runbook]
    if run.acted:
        return Reason.REPAIRED, "Repaired, validated and back in service."
    return Reason.VALIDATED, "Validated and back in service; this run did not need to act."


def finish(run: Run, reason: Reason, settings: Settings) -> None:
    """Roll back what is left, close the repair if it is over, and release the lease."""
    ledger = load_ledger()
    # Ask the ledger, because a step that failed did not return the lease's epoch in the run.
    if not ledger.lease or ledger.lease.run != run.id:
        return
    run.epoch = ledger.epoch
    if reason in NO_RESTART and ledger.unvalidated and ledger.unvalidated.awaits_boot:
        with lease.held(run, settings) as ledger:
            attempt = ledger.attempts[-1]
            # The same boot id proves that the power was not cut, whatever the BMC said.
            was_not_cut = attempt.runbook in POWER_CUTS and attempt.mark.boot_id == host.boot_id()
            attempt.result = (Reason.ACT_UNPROVEN if was_not_cut else reason).value
    if reason is not Reason.ACTION_IN_FLIGHT:
        lease.await_orphan(settings)
        restored = rollback.restore(run, settings)
        if restored.done:
            run.note("restore", f"restored {', '.join(restored.done)}")
    with lease.held(run, settings) as ledger:
        is_changed = reason is Reason.MAINTAINED or (reason is Reason.NO_FAULT and run.only_releases)
        if run.change and run.change not in ledger.changes and is_changed:
            ledger.changes.append(run.change)
        inspection.close_arrival(ledger, reason)
        if (
            ledger.repair
            and run.runbook not in MITIGATIONS
            and _repair_is_over(ledger.repair, run, reason)
            and not ledger.rollback
        ):
            ledger.repair, ledger.history.needs_imex = None, False
        if reason.status in (Status.QUARANTINED, Status.RECOVERED, Status.CANCELLED):
            ledger.is_quarantined = reason.status is Status.QUARANTINED
        ledger.lease = None


def _repair_is_over(repair: Repair, run: Run, reason: Reason) -> bool:
    if run.runbook == HEALTH_CHECK and not run.acts:
        return False  # The health check skipped this node and opened no repair.
    if reason.status.succeeded or reason.status is Status.CANCELLED:
        return True
    # A scheduler that timed out may still have fenced the node.
    return repair.run == run.id and not run.fenced and reason.status is not Status.UNKNOWN


def without_fence(outcome: Outcome) -> Outcome:
    """Correct the outcome of a run that stopped before it could see that its fence was gone."""
    message = outcome.message.replace(_STAYS_FENCED, "") + " The node is no longer fenced."
    if outcome.status is not Status.BLOCKED:
        # The result of a repair still counts, and the run that follows it finds the fence lifted.
        return replace(outcome, message=message)
    lifted, message = Reason.FENCE_LIFTED, f"{message} Someone put it back in service, so the repair is cancelled."
    return Outcome(outcome.node, lifted.status, lifted, message, replace(outcome.run, fenced=False))


def with_spares(outcome: Outcome, result: Mapping[str, Any]) -> Outcome:
    """Add the spare module's result to an outcome. A failure of the pool does not change the node's status."""
    returned_run = result.get("run") or result.get("ansible_facts", {}).get(FACT)
    run = Run.from_dict(returned_run or outcome.run.to_dict())
    if result.get("failed"):
        run.note("spare", f"the spare pool could not be updated: {str(result.get('msg')).rstrip('.')}")
    summaries = "; ".join(step.summary for step in run.steps[len(outcome.run.steps) :])
    return replace(outcome, run=run, message=outcome.message + (f" Spares: {summaries}." if summaries else ""))


def after_inspection(inspected: Outcome) -> tuple[str | None, Outcome]:
    """The runbook that an inspection calls for, and the outcome to report if there is none."""
    run = inspected.run
    if not run.diagnosis:
        return run.runbook_when_dead if inspected.reason is Reason.UNREACHABLE else None, inspected
    is_conclusive = run.diagnosis.confidence is not finding.Confidence.LOW
    reason = Reason.NO_FAULT if is_conclusive else Reason.COULD_NOT_CHECK
    message = inspected.message + (
        " Nothing was changed."
        if is_conclusive
        else " The diagnosis is uncertain, so an operator must choose the repair."
    )
    runbook = _next_runbook(run, ladder.finisher(run.unfinished or run.unfinished_by_fence))
    return runbook, Outcome(inspected.node, reason.status, reason, message, run)


def _next_runbook(run: Run, finisher: str | None) -> str | None:
    """A mitigation would leave the node fenced, so finishing an open repair comes first."""
    if run.next_runbook in runbooks.MITIGATIONS:
        return finisher or run.next_runbook
    return run.next_runbook or finisher
