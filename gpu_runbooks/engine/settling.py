"""Stores that an incident waits or has ended, and tells whom it concerns."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timedelta

from ansible_collections.gpu.runbooks.plugins.module_utils.base.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.finding import Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.repair.run import Run

from ..store.audit import RUNNER
from ..store.books import Books
from ..telling import wording
from .admission import Gate
from .approval import Answer
from .incident import Ending, Incident, State
from .reconciler import Settle

_MUTED_FOR = timedelta(days=7)
_MAY_LEAVE_IT_OUT = (State.WAITING, State.HELD, State.CANCELLED)
# The longest sleep, in seconds. Those that wait for a person are woken by what the person does.
_LONGEST_SLEEP: dict[str, float] = {
    Reason.JOBS_RUNNING.value: 300,
    Reason.SSH_DOWN.value: 300,
    Gate.OTHERS_UNEXAMINED: 10,
}
# The shortest and the longest time, in seconds, between looks at a dead node whose request is unanswered.
_DEAD_NODE_SLEEP = (30, 900)
_FIXED_SLEEP: dict[str, float] = {
    Gate.PAUSED: 600,
    Gate.BREAKER_OPEN: 600,
    Gate.OBSERVING: 600,
    Reason.STOPPED.value: 0,
}


def settle(books: Books, incident: Incident, step: Settle, actor: str = RUNNER) -> None:
    if step.state is State.CANCELLED:
        step = replace(step, message=step.message + _mute(books, incident, step))
    elif step.state is State.RECOVERED:
        books.incidents.unmute(incident.node)
    is_news = (incident.reason, incident.message) != (step.reason, step.message)
    incident.state, incident.reason, incident.message = step.state, step.reason, step.message
    # A guard that has just refused a node must not charge for it, or it would pass as admitted next time.
    may_be_out = incident.is_out if step.reason in tuple(Gate) else step.state in _MAY_LEAVE_IT_OUT
    incident.is_out = may_be_out and incident.may_be_fenced and not incident.is_spare
    incident.ended_at = None if step.state is State.WAITING else incident.ended_at or books.now
    wake_at = wake_time(books, incident, step.reason) if step.state is State.WAITING else None
    if step.state is State.HELD and incident.was_reported_since_its_last_run:
        wake_at = books.now
    stored = {name: getattr(incident, name) for name in ("state", "reason", "message", "is_out", "ended_at")}
    deaf = {} if step.state in (State.WAITING, State.HELD) else {"listens_to": None}
    books.incidents.change(incident.id, wake_at=wake_at, reviewed_at=books.now, **stored, **deaf)
    if incident.ended_at:
        withdraw_request(books, incident)
        books.approvals.use_up(incident.id)
    if is_news:
        books.audit.record(step.state, f"{step.reason}: {step.message}", incident.id, incident.node, actor=actor)
    if notice := wording.settled(incident, books.now):
        books.outbox.add(notice)


def _mute(books: Books, incident: Incident, step: Settle) -> str:
    """Keeps the next repeat from overruling a person who has stopped a repair or keeps the node out, and says so."""
    if not books.signals.has_alerts(incident.id) or step.reason == Ending.NOT_IN_INVENTORY:
        return ""
    is_out = incident.may_be_fenced
    # A held incident has no repair to stop, and its node must not fail in service unheard.
    if incident.ended_at and not is_out:
        return " If its alert is sent again, that opens a new incident."
    until = books.now + _MUTED_FOR
    books.incidents.change(incident.id, muted_until=until)
    end = f"until {wording.moment(until)}" + ", or until the node is back in service" * is_out
    return f" Repeats of its alerts are dropped {end}. Another alert, or `run`, opens a new incident."


def note_return(books: Books, incident: Incident, how: str, action: str = "returned") -> None:
    """It keeps its ending, but is no longer charged for, and later signals are another incident's."""
    message = f"{how} Until {wording.moment(books.now)}: {incident.message}"
    ended = {"listens_to": None, "muted_until": None, "is_out": False}
    books.incidents.change(incident.id, returned_at=books.now, message=message, **ended)
    books.audit.record(action, how, incident.id, incident.node)
    books.incidents.wake([Gate.BUDGET_OUT_OF_SERVICE])


def note_in_service(books: Books, incident: Incident, look: Run) -> bool:
    """For an ended incident whose node a look has found in service. False if that is no news, so it goes on."""
    faults = look.diagnosis.faults if look.diagnosis else []
    if any(it.run.fenced or it.run.fenced_by_other for it in incident.attempts):
        still = f", and is faulty: {faults[0].message}" if faults else ""
        note_return(books, incident, f"The node is back in service{still}.")
    elif look.diagnosis and look.diagnosis.verdict in (Verdict.HEALTHY, Verdict.DEGRADED):
        note_return(books, incident, "The node shows no fault now. It was never seen out of service.", "cleared")
    else:
        return False
    return True


def withdraw_request(books: Books, incident: Incident) -> None:
    if request := incident.request:
        books.approvals.answer(request, Answer.WITHDRAWN)
        books.audit.record("approval_withdrawn", request.summary, incident.id, incident.node)


def wake_time(books: Books, incident: Incident, reason: str) -> datetime:
    """The longer that it has waited, the longer it sleeps: a drain may last days."""
    waited = (books.now - incident.waits_since).total_seconds()
    if reason == Reason.APPROVAL_NEEDED.value and incident.request:
        shortest, longest = _DEAD_NODE_SLEEP
        next_look = books.now + timedelta(seconds=min(max(waited / 5, shortest), longest))
        rests_on_silence = incident.attempts[-1].run.node_is_down
        return min(incident.request.expires_at, next_look) if rests_on_silence else incident.request.expires_at
    seconds = _FIXED_SLEEP.get(reason, min(max(waited / 5, 2), _LONGEST_SLEEP.get(reason, 30)))
    pauses = books.pauses.active() if reason == Gate.PAUSED else []
    return min([books.now + timedelta(seconds=seconds), *(pause.until for pause in pauses if pause.until)])
