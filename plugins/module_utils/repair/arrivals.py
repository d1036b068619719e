"""Keeps the time from which a node's way into service is counted."""

from __future__ import annotations

import time

from ..base.outcome import Reason
from ..evidence.snapshot import Snapshot
from .ledger import Ledger
from .run import Arrival


def notice(book: Ledger, snapshot: Snapshot) -> None:
    """A new board starts the count afresh, unless the node is still on its way in."""
    boards, arrival = {gpu.uuid for gpu in snapshot.gpus}, book.arrival
    if arrival and (not arrival.boards or (arrival.burn_ins and not arrival.accepted_at)):
        arrival.boards = sorted({*arrival.boards, *boards})
    elif not arrival or not boards.issubset(arrival.boards):
        book.arrival = Arrival(sorted(boards), snapshot.taken_at)


def begin_burn_in(book: Ledger) -> Arrival | None:
    """A node that has been accepted or repaired since it was first seen counts from now."""
    if book.arrival:
        was_repaired = any(it.started_at > book.arrival.first_seen_at for it in book.attempts)
        if book.arrival.accepted_at or (was_repaired and not book.arrival.burn_ins):
            book.arrival = Arrival(book.arrival.boards, time.time())
        book.arrival.burn_ins += 1
    return book.arrival


def end(book: Ledger, reason: Reason) -> None:
    if book.arrival and reason is Reason.ACCEPTED:
        book.arrival.accepted_at = time.time()
    elif book.arrival and reason is Reason.RETURNED:
        book.arrival.burn_ins = 0
