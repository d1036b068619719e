"""What a person can do about an incident that has stopped, as a button and as a command."""

from __future__ import annotations

from dataclasses import dataclass, field

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason

from ..model.incident import EndReason, Incident, State
from ..model.order import Order, command_line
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
    # The rollout that the button resumes instead.
    rollout: int | None = None


def of(incident: Incident) -> list[NextStep]:
    """The likeliest first."""
    if not incident.ended_at or not incident.is_unresolved or incident.state is State.OPEN or incident.wake_at:
        return []
    node, is_out = incident.node, incident.is_out or incident.was_seen_out_of_service
    back = [_order("Test and return to service", node, Runbook.RETURN_TO_SERVICE)] * is_out
    if incident.reason == Reason.FOREIGN_FENCE.value and incident.repairs:
        return [_take_over(incident, incident.repairs[-1].runbook), *_retry(incident)]
    if incident.state is State.HELD and incident.order and (number := incident.order.rollout):
        back.insert(0, NextStep("Resume the rollout", f"gpu-runbooks rollout resume {number}", rollout=number))
    if (order := incident.failed_order) and order.runbook != Runbook.RETURN_TO_SERVICE:
        return [again(node, order), *back]
    if escalation.is_quarantined(incident) or incident.failed_order or incident.runbooks[-1:] == [Runbook.MAINTAIN]:
        return back or [_order("Diagnose and repair", node, Runbook.REMEDIATE)]
    if not incident.listens_to or incident.reason == EndReason.ONLY_INVESTIGATED:
        return [_order("Diagnose and repair", node, Runbook.REMEDIATE), *back]
    return [
        *_retry(incident),
        *(back or [_order("Quarantine", node, Runbook.QUARANTINE, reason=f"incident {incident.id}")]),
    ]


def again(node: str, order: Order) -> NextStep:
    given = {name.removeprefix("runbook_"): it for name, it in order.variables.items() if name.startswith("runbook_")}
    options = {
        name: str(it).lower() if it is True else str(it) for name, it in {**given, "reason": order.reason}.items() if it
    }
    return _order(f"Order {order.runbook} again", node, order.runbook, **options)


def _retry(incident: Incident) -> list[NextStep]:
    retry = NextStep(_RETRIES.get(incident.reason, "Inspect and try again"), f"gpu-runbooks retry {incident.id}")
    return [retry] if incident.listens_to and not incident.failed_order else []


def _take_over(incident: Incident, blocked: str) -> NextStep:
    runbook = Runbook.RETURN_TO_SERVICE if blocked == Runbook.MAINTAIN else blocked
    reason = (incident.order.reason if incident.order else "") or f"incident {incident.id}"
    options = {"take_over": "true"} | ({"reason": reason} if runbook == Runbook.QUARANTINE else {})
    return _order(f"Take the drain over and run {runbook}", incident.node, runbook, **options)


def _order(title: str, node: str, runbook: str, **options: str) -> NextStep:
    return NextStep(title, command_line(node, runbook, **options), {"runbook": runbook, **options})
