"""What a person can do about an incident that has stopped, as a button and as a command."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason

from ..model.incident import EndReason, Incident, State
from ..model.signal import Runbook
from . import escalation

_RETRIES = {
    EndReason.APPROVAL_REJECTED.value: "Take the rejection back",
    EndReason.APPROVAL_EXPIRED.value: "Ask for approval again",
}


@dataclass(frozen=True)
class NextStep:
    title: str
    command: str
    # The order that the button gives. Without one, it retries the incident.
    order: dict[str, str] = field(default_factory=dict)


def of(incident: Incident) -> list[NextStep]:
    """The likeliest first."""
    if not incident.ended_at or not incident.is_unresolved or incident.state is State.OPEN or incident.wake_at:
        return []
    node, is_out = incident.node, incident.is_out or incident.was_seen_out_of_service
    back = [_order("Test and return to service", node, Runbook.RETURN_TO_SERVICE)] * is_out
    needed = next((it.run.next_runbook for it in reversed(incident.attempts) if it.run.diagnosis), None)
    if incident.reason == Reason.FOREIGN_FENCE.value:
        runbook = incident.repairs[-1].runbook if incident.repairs else needed
        if runbook not in (None, Runbook.MAINTAIN, Runbook.RETURN_TO_SERVICE):
            reason = {"reason": incident.order.reason} if incident.order and incident.order.reason else {}
            reason = reason or ({"reason": "taken over"} if runbook == Runbook.QUARANTINE else {})
            return [
                _order(f"Take the drain over and run {runbook}", node, runbook or "", take_over="true", **reason),
                *back,
            ]
    if escalation.is_quarantined(incident) or incident.runbooks[-1:] == [Runbook.MAINTAIN]:
        return back or [_order("Diagnose and repair", node, Runbook.REMEDIATE)]
    if not incident.listens_to or incident.reason == EndReason.ONLY_INVESTIGATED:
        return [_order("Diagnose and repair", node, Runbook.REMEDIATE), *back]
    retry = NextStep(_RETRIES.get(incident.reason, "Inspect and try again"), f"gpu-runbooks retry {incident.id}")
    return [retry, *(back or [_order("Quarantine", node, Runbook.QUARANTINE, reason=f"incident {incident.id}")])]


def _order(title: str, node: str, runbook: str, **options: str) -> NextStep:
    has_command = runbook in (Runbook.QUARANTINE, Runbook.RETURN_TO_SERVICE)
    words = [runbook.replace("_", "-")] if has_command else ["order", runbook]
    words += [node, *["--take-over"] * ("take_over" in options)]
    words += ["--reason", options["reason"]] if "reason" in options else []
    return NextStep(title, shlex.join(["gpu-runbooks", *words]), {"runbook": runbook, **options})
