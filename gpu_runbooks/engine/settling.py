"""Stores that an incident waits or has ended, and tells whom it concerns."""

from __future__ import annotations

from datetime import datetime, timedelta

from ansible_collections.gpu.runbooks.plugins.module_utils.base.outcome import Reason

from ..store.audit import RUNNER
from ..store.books import Books
from ..telling import wording
from .admission import Gate
from .approval import Answer
from .incident import Incident, State
from .reconciler import Settle

_MAY_LEAVE_IT_OUT = (State.WAITING, State.HELD, State.CANCELLED)
# The longest sleep, in seconds. Those that wait for a person are woken by what the person does.
_LONGEST_SLEEP: dict[str, float] = {Reason.JOBS_RUNNING.value: 300, Gate.OTHERS_UNEXAMINED: 10}
_FIXED_SLEEP: dict[str, float] = {
    Gate.PAUSED: 600,
    Gate.BREAKER_OPEN: 600,
    Gate.OBSERVING: 600,
    Reason.STOPPED.value: 0,
}


def settle(books: Books, incident: Incident, step: Settle, actor: str = RUNNER) -> None:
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


def note_return(books: Books, incident: Incident, how: str) -> None:
    """It keeps its ending, but is no longer charged for, and later signals are another incident's."""
    message = f"{how} Until {wording.moment(books.now)}: {incident.message}"
    books.incidents.change(incident.id, listens_to=None, is_out=False, returned_at=books.now, message=message)
    books.audit.record("returned", how, incident.id, incident.node)
    books.incidents.wake([Gate.BUDGET_OUT_OF_SERVICE])


def withdraw_request(books: Books, incident: Incident) -> None:
    if request := incident.request:
        books.approvals.answer(request, Answer.WITHDRAWN)
        books.audit.record("approval_withdrawn", request.summary, incident.id, incident.node)


def wake_time(books: Books, incident: Incident, reason: str) -> datetime:
    """The longer that it has waited, the longer it sleeps: a drain may last days."""
    if reason == Reason.APPROVAL_NEEDED.value and incident.request:
        return incident.request.expires_at
    waited = (books.now - incident.waits_since).total_seconds()
    seconds = _FIXED_SLEEP.get(reason, min(max(waited / 5, 2), _LONGEST_SLEEP.get(reason, 30)))
    pauses = books.pauses.active() if reason == Gate.PAUSED else []
    return min([books.now + timedelta(seconds=seconds), *(pause.until for pause in pauses if pause.until)])
