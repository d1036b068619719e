"""When a person has dealt with a node, what is reported afterwards is a new incident."""

from __future__ import annotations

from datetime import datetime

from ..store.books import Books
from ..store.claims import Claim
from . import settling
from .incident import Incident, State


def after_return(books: Books, held: Incident, claim: Claim) -> Incident:
    """Leaves a held incident as it ended, and moves the latest look and its signals to a new one."""
    look = held.attempts[-1]
    kept = max((it.signals_seen for it in held.attempts[:-1] if it.signals_seen < look.signals_seen), default=0)
    if not settling.note_in_service(books, held, look.run):
        # Still faulty and never out: nobody has dealt with it, and only what it needs has changed.
        books.incidents.change(held.id, ended_at=None, reason="", message="")
        return books.incidents.get(held.id)
    books.incidents.change(held.id, state=State.HELD)
    new = _open(books, held, claim, books.signals.after(held.id, kept), look.started_at)
    books.attempts.move(look, new, look.signals_seen - kept)
    books.incidents.change(new, examined_at=books.now)
    return books.incidents.get(new)


def after_lifted_fence(books: Books, cancelled: Incident, claim: Claim) -> Incident | None:
    """The person has overruled the signals that were looked at, and their repeats; but no others."""
    news = books.signals.after(cancelled.id, cancelled.signals_looked_at, without_repeats=True)
    return books.incidents.get(_open(books, cancelled, claim, news, books.now)) if news else None


def _open(books: Books, earlier: Incident, claim: Claim, signal_ids: list[int], at: datetime) -> int:
    new = books.incidents.open(earlier.node, at)
    books.signals.move(signal_ids, new)
    books.claims.give_up(claim, earlier.id)
    books.claims.take(new, claim)
    books.audit.record("opened", f"by the signals that came after incident {earlier.id}", new, earlier.node)
    return new
