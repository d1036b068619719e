"""Stores an incident's change of state, with its audit entry and notification."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timedelta

from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run

from ..model.approval import ApprovalStatus
from ..model.incident import BlockReason, EndReason, Incident, State
from ..store.audit import RUNNER
from ..store.claims import Claim
from ..store.database import Transaction
from . import messages
from .reconciler import Transition

_MUTED_FOR = timedelta(days=7)
_MAY_LEAVE_IT_OUT = (State.WAITING, State.HELD, State.CANCELLED)
# The longest sleep, in seconds. Those that wait for a person are woken by what the person does.
_LONGEST_SLEEP: dict[str, float] = {
    Reason.JOBS_RUNNING.value: 300,
    Reason.SSH_DOWN.value: 300,
    BlockReason.OTHERS_UNEXAMINED: 10,
}
# The shortest and the longest time, in seconds, between looks at a dead node whose request is unanswered.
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
    is_news = (incident.reason, incident.message) != (step.reason, step.message)
    incident.state, incident.reason, incident.message = step.state, step.reason, step.message
    # A guard that has just refused a node must not charge for it, or it would pass as admitted next time.
    may_be_out = incident.is_out if step.reason in tuple(BlockReason) else step.state in _MAY_LEAVE_IT_OUT
    incident.is_out = may_be_out and incident.may_be_fenced and not incident.is_spare
    incident.ended_at = None if step.state is State.WAITING else incident.ended_at or tx.now
    wake_at = wake_time(tx, incident, step.reason) if step.state is State.WAITING else None
    if step.state is State.HELD and incident.was_reported_since_its_last_run:
        wake_at = tx.now
    stored = {name: getattr(incident, name) for name in ("state", "reason", "message", "is_out", "ended_at")}
    deaf = {} if step.state in (State.WAITING, State.HELD) else {"listens_to": None}
    tx.incidents.change(incident.id, wake_at=wake_at, reviewed_at=tx.now, **stored, **deaf)
    if incident.ended_at:
        withdraw_request(tx, incident)
        tx.approvals.use_up(incident.id)
    if is_news:
        tx.audit.record(step.state, f"{step.reason}: {step.message}", incident.id, incident.node, actor=actor)
    if notice := messages.settled(incident, tx.now):
        tx.outbox.add(notice)


def _mute(tx: Transaction, incident: Incident, step: Transition) -> str:
    """Keeps the next repeat from overruling a person who has stopped a repair or keeps the node out, and says so."""
    if not tx.signals.has_alerts(incident.id) or step.reason == EndReason.NOT_IN_INVENTORY:
        return ""
    is_out = incident.may_be_fenced
    # A held incident has no repair to stop, and its node must not fail in service unheard.
    if incident.ended_at and not is_out:
        return " If its alert is sent again, that opens a new incident."
    until = tx.now + _MUTED_FOR
    tx.incidents.change(incident.id, muted_until=until)
    end = f"until {messages.moment(until)}" + ", or until the node is back in service" * is_out
    return f" Repeats of its alerts are dropped {end}. Another alert, or `run`, opens a new incident."


def record_return(tx: Transaction, incident: Incident, how: str, action: str = "returned") -> None:
    """It keeps its ending, but is no longer charged for, and later signals are another incident's."""
    message = f"{how} Until {messages.moment(tx.now)}: {incident.message}"
    ended = {"listens_to": None, "muted_until": None, "is_out": False}
    tx.incidents.change(incident.id, returned_at=tx.now, message=message, **ended)
    tx.audit.record(action, how, incident.id, incident.node)
    tx.incidents.wake([BlockReason.BUDGET_OUT_OF_SERVICE])


def record_in_service(tx: Transaction, incident: Incident, look: Run) -> bool:
    """For an ended incident whose node a look has found in service. False if that is no news, so it goes on."""
    faults = look.diagnosis.faults if look.diagnosis else []
    if any(it.run.fenced or it.run.fenced_by_other for it in incident.attempts):
        still = f", and is faulty: {faults[0].message}" if faults else ""
        record_return(tx, incident, f"The node is back in service{still}.")
    elif look.diagnosis and look.diagnosis.verdict in (Verdict.HEALTHY, Verdict.DEGRADED):
        record_return(tx, incident, "The node shows no fault now. It was never seen out of service.", "cleared")
    else:
        return False
    return True


def withdraw_request(tx: Transaction, incident: Incident) -> None:
    if request := incident.pending_request:
        tx.approvals.answer(request, ApprovalStatus.WITHDRAWN)
        tx.audit.record("approval_withdrawn", request.summary, incident.id, incident.node)


def wake_time(tx: Transaction, incident: Incident, reason: str) -> datetime:
    """The longer that it has waited, the longer it sleeps: a drain may last days."""
    waited = (tx.now - incident.waiting_since).total_seconds()
    if reason == Reason.APPROVAL_NEEDED.value and incident.pending_request:
        shortest, longest = _DEAD_NODE_SLEEP
        next_look = tx.now + timedelta(seconds=min(max(waited / 5, shortest), longest))
        rests_on_silence = incident.attempts[-1].run.node_is_down
        return (
            min(incident.pending_request.expires_at, next_look)
            if rests_on_silence
            else incident.pending_request.expires_at
        )
    seconds = _FIXED_SLEEP.get(reason, min(max(waited / 5, 2), _LONGEST_SLEEP.get(reason, 30)))
    pauses = tx.pauses.active() if reason == BlockReason.PAUSED else []
    return min([tx.now + timedelta(seconds=seconds), *(pause.until for pause in pauses if pause.until)])


def after_return(tx: Transaction, held: Incident, claim: Claim) -> Incident:
    """Leaves a held incident as it ended, and moves the latest look and its signals to a new one."""
    look = held.attempts[-1]
    kept = max((it.signals_seen for it in held.attempts[:-1] if it.signals_seen < look.signals_seen), default=0)
    if not record_in_service(tx, held, look.run):
        # Still faulty and never out: nobody has dealt with it, and only what it needs has changed.
        tx.incidents.change(held.id, ended_at=None, reason="", message="")
        return tx.incidents.get(held.id)
    tx.incidents.change(held.id, state=State.HELD)
    new = _open(tx, held, claim, tx.signals.after(held.id, kept), look.started_at)
    tx.attempts.move(look, new, look.signals_seen - kept)
    tx.incidents.change(new, examined_at=tx.now)
    return tx.incidents.get(new)


def after_lifted_fence(tx: Transaction, cancelled: Incident, claim: Claim) -> Incident | None:
    """The person has overruled the signals that were looked at, and their repeats; but no others."""
    news = tx.signals.after(cancelled.id, cancelled.signals_inspected, without_repeats=True)
    return tx.incidents.get(_open(tx, cancelled, claim, news, tx.now)) if news else None


def _open(tx: Transaction, earlier: Incident, claim: Claim, signal_ids: list[int], at: datetime) -> int:
    new = tx.incidents.open(earlier.node, at)
    tx.signals.move(signal_ids, new)
    tx.claims.give_up(claim, earlier.id)
    tx.claims.take(new, claim)
    tx.audit.record("opened", f"by the signals that came after incident {earlier.id}", new, earlier.node)
    return new
