"""Stores an incident's change of state, with its audit entry and notification."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timedelta

from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run

from ..model.approval import ApprovalStatus
from ..model.incident import BlockReason, EndReason, Incident, State
from ..model.order import RolloutState, Turn
from ..store.audit import RUNNER
from ..store.claims import Claim
from ..store.database import Transaction
from . import messages
from .reconciler import Transition

_MUTED_FOR = timedelta(days=7)
_MAY_STAY_FENCED = (State.WAITING, State.HELD, State.CANCELLED)
_CHANGE_IS_BROKEN = (Reason.BAD_SETTING, Reason.HOOK_FAILED, Reason.NO_OUTCOME)
# The longest back-off for each reason, in seconds. An operator's action wakes an incident at once.
_LONGEST_SLEEP: dict[str, float] = {
    Reason.JOBS_RUNNING.value: 300,
    Reason.SSH_DOWN.value: 300,
    BlockReason.OTHERS_UNEXAMINED: 10,
}
# The shortest and the longest time, in seconds, between inspections of a dead node that waits for approval.
_DEAD_NODE_SLEEP = (30, 900)
_FIXED_SLEEP: dict[str, float] = {
    BlockReason.PAUSED: 600,
    BlockReason.BREAKER_OPEN: 600,
    BlockReason.OBSERVING: 600,
    Reason.STOPPED.value: 0,
}


def apply(tx: Transaction, incident: Incident, step: Transition, actor: str = RUNNER) -> None:
    if step.state is State.CANCELLED:
        step = replace(step, message=step.message + _mute(tx, incident, step))
    elif step.state is State.RECOVERED:
        tx.incidents.unmute(incident.node)
    if step.state is not State.WAITING:
        end_order(tx, incident, step.message, is_cancelled=step.state is State.CANCELLED)
        step = replace(step, message=step.message + messages.unheeded(incident, step.message))
    has_changed = (incident.reason, incident.message) != (step.reason, step.message)
    incident.state, incident.reason, incident.message = step.state, step.reason, step.message
    # A node that a guard has just refused must not count as out of service, or it would be admitted next time.
    may_be_out = incident.is_out if step.reason in tuple(BlockReason) else step.state in _MAY_STAY_FENCED
    incident.is_out = may_be_out and incident.may_be_fenced and not incident.is_spare
    incident.ended_at = None if step.state is State.WAITING else incident.ended_at or tx.now
    wake_at = wake_time(tx, incident, step.reason) if step.state is State.WAITING else None
    if step.state is State.HELD and incident.was_reported_since_its_last_run:
        wake_at = tx.now
    stored = {name: getattr(incident, name) for name in ("state", "reason", "message", "is_out", "ended_at")}
    stop_joining = {} if step.state in (State.WAITING, State.HELD) else {"listens_to": None}
    # The node stays out of service until a person acts.
    is_hold = step.state is State.HELD and (
        incident.is_out or incident.was_seen_out_of_service or incident.is_unreachable
    )
    if is_hold and not (incident.has_been_held or incident.is_only_observed):
        stored |= {"has_been_held": True, "on_hold_at": tx.now}
    tx.incidents.change(incident.id, wake_at=wake_at, reviewed_at=tx.now, **stored, **stop_joining)
    if incident.ended_at:
        withdraw_request(tx, incident)
        tx.approvals.expire_granted(incident.id)
    if has_changed:
        tx.audit.record(step.state, f"{step.reason}: {step.message}", incident.id, incident.node, actor=actor)
    if notification := messages.for_incident(incident, tx.now):
        tx.outbox.add(notification)


def end_order(tx: Transaction, incident: Incident, message: str, *, is_cancelled: bool = False) -> None:
    """A rollout learns of its node's result in the same transaction, so that no other starts after a failure."""
    order, repairs = incident.active_order, incident.since_order.repairs
    if order is None:
        return
    tx.incidents.set_order(incident, replace(order, is_done=True))
    if order.rollout is None:
        return
    rollout, reason = tx.rollouts.get(order.rollout, with_nodes=False), repairs[-1].reason if repairs else None
    has_failed = any(it.is_past_the_drain for it in repairs) or (reason in _CHANGE_IS_BROKEN and not is_cancelled)
    is_changed = reason in (Reason.MAINTAINED, Reason.NO_FAULT)
    turn = Turn.CHANGED if is_changed else Turn.FAILED if has_failed else Turn.SKIPPED
    tx.rollouts.change_node(rollout.id, incident.node, turn=turn, message="" if is_changed else message)
    if reason is Reason.MAINTAINED:
        tx.rollouts.change(rollout.id, has_passed_canary=True)
    elif turn is Turn.FAILED and rollout.state is RolloutState.RUNNING:
        which = "" if rollout.has_passed_canary else "The canary "
        why = f"{which}{incident.node} has failed, in incident {incident.id}. {message}"
        tx.rollouts.change(rollout.id, state=RolloutState.STOPPED, message=why)
        tx.audit.record("rollout_stopped", f"rollout {rollout.id}: {why}", node=incident.node)
    tx.incidents.wake([BlockReason.ROLLOUT_WAITS])


def _mute(tx: Transaction, incident: Incident, step: Transition) -> str:
    """Mutes a cancelled incident's alerts, so that a repeat does not overrule the person. Returns a note on that."""
    if not tx.signals.has_alerts(incident.id) or step.reason == EndReason.NOT_IN_INVENTORY:
        return ""
    is_out = incident.may_be_fenced
    # A held incident has no repair to stop, and alerts about a node that is in service must not be lost.
    if incident.ended_at and not is_out:
        return " If its alert is sent again, that opens a new incident."
    until = tx.now + _MUTED_FOR
    tx.incidents.change(incident.id, muted_until=until)
    end = f"until {messages.moment(until)}" + ", or until the node is back in service" * is_out
    return f" Repeats of its alerts are dropped {end}. Another alert, or `run`, opens a new incident."


def record_return(
    tx: Transaction, incident: Incident, how: str, action: str = "returned", at: datetime | None = None
) -> None:
    """Stops counting an ended incident's node as out of service. Later signals open a new incident."""
    at = min(max(at or tx.now, incident.ended_at or incident.opened_at), tx.now)
    message = f"{how} Until {messages.moment(at)}: {incident.message}"
    ended = {"listens_to": None, "muted_until": None, "is_out": False, "on_hold_at": None}
    tx.incidents.change(incident.id, returned_at=at, reviewed_at=tx.now, message=message, **ended)
    tx.nodes_out.remove(incident.node)
    tx.audit.record(action, how, incident.id, incident.node)
    tx.incidents.wake([BlockReason.BUDGET_OUT_OF_SERVICE])


def record_in_service(tx: Transaction, incident: Incident, inspection: Run, at: datetime | None = None) -> bool:
    """Records that an ended incident's node was found in service. False if it was never fenced and is not healthy."""
    faults = inspection.diagnosis.faults if inspection.diagnosis else []
    if any(it.run.fenced_by_anyone for it in incident.attempts):
        still = f", and is faulty: {faults[0].message}" if faults else ""
        record_return(tx, incident, f"The node is back in service{still}.", at=at)
    elif inspection.diagnosis and inspection.diagnosis.verdict in (Verdict.HEALTHY, Verdict.DEGRADED):
        record_return(tx, incident, "The node shows no fault now. It was never seen out of service.", "cleared")
    else:
        return False
    return True


def wake_without_fence(tx: Transaction, waiting: Incident) -> None:
    """The incident's next run finds the fence gone, and cancels the incident."""
    tx.incidents.change(waiting.id, is_out=False, wake_at=tx.now)
    tx.nodes_out.remove(waiting.node)
    tx.incidents.wake([BlockReason.BUDGET_OUT_OF_SERVICE])


def pass_on_signals(tx: Transaction, returned: Incident) -> None:
    """Opens an incident for the signals that a held one had not looked into when its node returned."""
    if returned.wake_at:
        tx.incidents.change(returned.id, wake_at=None)
        if waiting := tx.signals.after(returned.id, returned.attempts[-1].signals_seen):
            _open(tx, returned, None, waiting, tx.now)


def record_release(tx: Transaction, incident: Incident) -> None:
    """The incident's playbook has released the node, which ends the outage of any earlier incident too."""
    tx.nodes_out.remove(incident.node)
    tx.incidents.change(incident.id, has_been_held=False)
    for earlier in tx.incidents.unresolved(incident.node):
        if earlier.id != incident.id and not earlier.listens_to:
            record_return(tx, earlier, f"Incident {incident.id} has returned the node to service.")


def withdraw_request(tx: Transaction, incident: Incident) -> None:
    if request := incident.pending_request:
        tx.approvals.answer(request, ApprovalStatus.WITHDRAWN)
        tx.audit.record("approval_withdrawn", request.summary, incident.id, incident.node)


def wake_time(tx: Transaction, incident: Incident, reason: str) -> datetime:
    """When to reconcile a waiting incident again. The back-off grows with the wait, since a drain may last days."""
    waited = (tx.now - incident.waiting_since).total_seconds()
    if reason == Reason.APPROVAL_NEEDED.value and incident.pending_request:
        expires_at, (shortest, longest) = incident.pending_request.expires_at, _DEAD_NODE_SLEEP
        next_inspection = tx.now + timedelta(seconds=min(max(waited / 5, shortest), longest))
        return min(expires_at, next_inspection) if incident.attempts[-1].run.node_is_down else expires_at
    seconds = _FIXED_SLEEP.get(reason, min(max(waited / 5, 2), _LONGEST_SLEEP.get(reason, 30)))
    pauses = tx.pauses.active() if reason == BlockReason.PAUSED else []
    return min([tx.now + timedelta(seconds=seconds), *(pause.until for pause in pauses if pause.until)])


def after_return(tx: Transaction, held: Incident, claim: Claim) -> Incident:
    """Closes a held incident as it ended, and moves its latest inspection and new signals to a new incident."""
    inspection = held.attempts[-1]
    kept = max((it.signals_seen for it in held.attempts[:-1] if it.signals_seen < inspection.signals_seen), default=0)
    if not record_in_service(tx, held, inspection.run):
        # The node is still faulty and was never fenced. Only the repair that it needs has changed, so reopen.
        tx.incidents.change(held.id, ended_at=None, reason="", message="")
        return tx.incidents.get(held.id)
    tx.incidents.change(held.id, state=State.HELD)
    new = _open(tx, held, claim, tx.signals.after(held.id, kept), inspection.started_at)
    tx.attempts.move(inspection, new, inspection.signals_seen - kept)
    tx.incidents.change(new, examined_at=tx.now)
    return tx.incidents.get(new)


def after_lifted_fence(tx: Transaction, cancelled: Incident, claim: Claim) -> Incident | None:
    """Opens an incident for any new signals. Lifting the fence overrules only the inspected ones and their repeats."""
    new_signals = tx.signals.after(cancelled.id, cancelled.signals_inspected, without_repeats=True)
    return tx.incidents.get(_open(tx, cancelled, claim, new_signals, tx.now)) if new_signals else None


def _open(tx: Transaction, earlier: Incident, claim: Claim | None, signal_ids: list[int], at: datetime) -> int:
    new = tx.incidents.open(earlier.node, at)
    tx.signals.move(signal_ids, new)
    if claim:
        tx.claims.release(claim, earlier.id)
        tx.claims.take(new, claim)
    tx.audit.record("opened", f"by the signals that came after incident {earlier.id}", new, earlier.node)
    return new
