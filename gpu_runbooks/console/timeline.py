"""An incident's audit trail and its playbooks, as one story."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from ansible_collections.gpu.runbooks.plugins.module_utils.base.outcome import Reason

from ..engine.incident import Attempt, Incident
from ..store.audit import RUNNER, Entry
from ..store.books import Books

SHOWN = 200
# An attempt tells of these itself.
_TOLD_BY_ATTEMPTS = ("started", "ended")


@dataclass(frozen=True)
class Event:
    at: datetime
    title: str
    remark: str
    detail: str
    attempt: Attempt | None = None


def of(books: Books, incident: Incident) -> list[Event]:
    entries = filter(_is_news, books.audit.latest(3 * SHOWN, incident.id))
    return sorted([*map(_of_entry, entries), *map(_of_attempt, incident.attempts)], key=lambda event: event.at)


def _is_news(entry: Entry) -> bool:
    repeats_the_request = entry.action == "waiting" and entry.detail.startswith(Reason.APPROVAL_NEEDED.value)
    return entry.action not in _TOLD_BY_ATTEMPTS and not repeats_the_request


def _of_entry(entry: Entry) -> Event:
    # A request goes on with its evidence, which the page has already.
    detail = entry.detail.partition(", because: ")[0] if entry.action == "approval_requested" else entry.detail
    return Event(entry.at, entry.action, "" if entry.actor == RUNNER else f" by {entry.actor}", detail)


def _of_attempt(attempt: Attempt) -> Event:
    needs_words = (
        attempt.reason and not attempt.reason.status.succeeded and attempt.reason is not Reason.APPROVAL_NEEDED
    )
    remark = "" if attempt.is_look else attempt.grant.remark
    return Event(attempt.started_at, attempt.runbook, remark, attempt.message if needs_words else "", attempt)
