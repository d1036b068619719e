"""Turns the way that a run ended into its outcome."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Mapping

from ..base.outcome import Reason
from ..diagnosis import finding, ladder
from ..schedulers.marker import Marker
from ..schedulers.scheduler import Fate
from .run import FACT, Outcome, Run

_WHEN_MENDED = "When it is mended, run return_to_service."
_ENDINGS = {
    finding.QUARANTINE: (Reason.QUARANTINED, f"The node is out of service for a person to look at. {_WHEN_MENDED}"),
    finding.RMA: (Reason.CASE_FILED, f"The node is out of service, and its RMA case is filed. {_WHEN_MENDED}"),
    finding.RETURN_TO_SERVICE: (Reason.RETURNED, "Burnt in and back in service."),
    finding.MAINTAIN: (Reason.MAINTAINED, "Changed, validated and back in service."),
    finding.HEALTH_CHECK: (Reason.TESTED, "It passed the deep test, and is back in service."),
    finding.BURN_IN: (Reason.ACCEPTED, "Burnt in, accepted and in service."),
    finding.POWER_CAP: (
        Reason.POWER_LIMIT_SET,
        "The node was neither fenced nor released. A cap lasts until it is lifted.",
    ),
    finding.RESTART_JOB: (
        Reason.JOB_RESTARTED,
        "The job is back in the queue. The node was neither fenced nor released.",
    ),
}


def conclude(node: str, run: Run, failure: Mapping[str, Any], failed_task: str, check_mode: bool) -> Outcome:
    """failure is the result of the task that ended the run, and is empty if none did."""
    reason, message = _failed(failure, failed_task) if failure else _completed(run, check_mode)
    if reason in (Reason.FENCE_LIFTED, Reason.FOREIGN_FENCE):
        run = replace(run, fenced=False, fenced_by_other=reason is Reason.FOREIGN_FENCE)
    if run.fenced and not reason.status.succeeded:
        message += " The node stays fenced."
    if run.is_spare:
        message = message.replace("back in service", "back in its spare pool")
    return Outcome(node, reason.status, reason, message, run)


def with_spares(outcome: Outcome, result: Mapping[str, Any]) -> Outcome:
    """result is the spare module's. Whatever became of the pool, the node's own status stands."""
    handed_on = result.get("run") or result.get("ansible_facts", {}).get(FACT)
    run = Run.from_dict(handed_on or outcome.run.to_dict())
    if result.get("failed"):
        run.note("spare", f"the pool is not settled: {str(result.get('msg')).rstrip('.')}")
    said = "; ".join(step.summary for step in run.steps[len(outcome.run.steps) :])
    return replace(outcome, run=run, message=outcome.message + (f" Spares: {said}." if said else ""))


def after_look(look: Outcome) -> tuple[str | None, Outcome]:
    """The runbook that a look calls for, and how things end if there is none."""
    run = look.run
    if not run.diagnosis:
        return finding.POWER_CYCLE if look.reason is Reason.UNREACHABLE else None, look
    is_sound = run.diagnosis.confidence is not finding.Confidence.LOW
    reason = Reason.NO_FAULT if is_sound else Reason.COULD_NOT_CHECK
    message = look.message + (" Nothing was changed." if is_sound else " A person should decide.")
    runbook = _next_or_else(run, ladder.finisher(run.unfinished or _begun_while_down(run)))
    return runbook, Outcome(look.node, reason.status, reason, message, run)


def _begun_while_down(run: Run) -> str | None:
    """Every other repair is in the ledger before it fences."""
    marker = Marker.parse(run.fence_reason) if run.fenced else None
    return finding.POWER_CYCLE if marker and marker.stage in ("repairing", "restarting", "held") else None


def _next_or_else(run: Run, finisher: str | None) -> str | None:
    """A mitigation would leave an unfinished repair's fence up, so it comes last."""
    if run.next_runbook in finding.MITIGATIONS:
        return finisher or run.next_runbook
    return run.next_runbook or finisher


def _failed(failure: Mapping[str, Any], task: str) -> tuple[Reason, str]:
    if "stop_reason" in failure:
        return Reason(failure["stop_reason"]), failure["msg"]
    # Its own message stays out of the outcome: a site's task may have failed under no_log.
    return Reason.HOOK_FAILED, f'The task "{task}" failed. Read its output, fix the cause and run again.'


def _completed(run: Run, check_mode: bool) -> tuple[Reason, str]:
    if run.runbook == "investigate" and run.diagnosis:
        runbook = _next_or_else(run, run.unfinished)
        advice = f" Run {runbook}." if runbook else ""
        return (Reason.DIAGNOSED, f"The verdict is {run.diagnosis.verdict.value}: {run.diagnosis.summary}.{advice}")
    if check_mode:
        return Reason.CHECK_MODE, "Nothing was changed. Run without --check to do this."
    if run.node_is_down and not run.fenced:
        return Reason.UNREACHABLE, "The node cannot be reached, and with no scheduler it can be fenced only there."
    if run.runbook == finding.RESTART_JOB and any(job.fate is Fate.END for job in run.jobs):
        return Reason.JOB_ENDED, "The job is ended for good: tell its owner. The node was neither fenced nor released."
    if run.runbook in _ENDINGS and (run.acts or run.resumes or run.runbook == finding.QUARANTINE):
        return _ENDINGS[run.runbook]
    if run.acted:
        return Reason.REPAIRED, "Repaired, validated and back in service."
    return Reason.VALIDATED, "Validated and back in service; this run did not need to act."
