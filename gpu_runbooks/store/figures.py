"""Questions about many incidents at once, answered without reading them whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Column, ColumnElement, and_, func, or_, select

from ..engine.incident import Activity, State
from .book import Book, build
from .tables import approvals, incidents, notices


@dataclass(frozen=True)
class Brief:
    """An incident's own row."""

    id: int
    node: str
    state: str
    reason: str
    opened_at: datetime
    is_out: bool
    activity: str | None
    claimed_until: datetime | None
    examined_at: datetime | None
    confirmed_at: datetime | None
    fault: str | None


class Figures(Book):
    def current(self, since: datetime) -> list[Brief]:
        """Whatever can count against a budget, or against a breaker whose window began at that time."""
        is_new = and_(incidents.c.examined_at.is_(None), incidents.c.state.in_((State.OPEN, State.WAITING)))
        is_repairing = incidents.c.activity == Activity.REPAIR
        return self._briefs(or_(incidents.c.is_out, is_repairing, incidents.c.confirmed_at > since, is_new))

    def confirmed(self, since: datetime) -> list[Brief]:
        return self._briefs(incidents.c.confirmed_at > since)

    def worked_on(self, waits: Collection[str]) -> list[Brief]:
        """Out of service, and being repaired or waiting for one of these reasons."""
        is_at_work = or_(incidents.c.state == State.OPEN, incidents.c.reason.in_(waits))
        return self._briefs(incidents.c.is_out, incidents.c.ended_at.is_(None), is_at_work)

    def ended_between(self, start: datetime, end: datetime) -> list[Brief]:
        return self._briefs(incidents.c.ended_at > start, incidents.c.ended_at <= end)

    def recovery_seconds(self, since: datetime) -> list[float]:
        """From opening to end, for each incident that has ended as recovered since then."""
        is_wanted = incidents.c.state == State.RECOVERED, incidents.c.ended_at > since
        rows = self.connection.execute(select(incidents.c.opened_at, incidents.c.ended_at).where(*is_wanted))
        return [(ended - opened).total_seconds() for opened, ended in rows]

    def unresolved(self) -> list[Brief]:
        return self._briefs(or_(incidents.c.listens_to.is_not(None), incidents.c.is_out))

    def looks_running(self) -> int:
        looking = incidents.c.activity == Activity.LOOK, incidents.c.claimed_until > self.now
        return self.connection.scalar(select(func.count()).where(*looking)) or 0

    def incidents_by_state(self) -> Counter[str]:
        return self._counts(incidents.c.state)

    def waiting_by_reason(self) -> Counter[str]:
        return self._counts(incidents.c.reason, incidents.c.state == State.WAITING)

    def approvals_by_status(self) -> Counter[str]:
        return self._counts(approvals.c.status)

    def oldest_request(self) -> datetime | None:
        query = select(approvals.c.requested_at).where(approvals.c.status == "pending").order_by("requested_at")
        oldest: datetime | None = self.connection.scalar(query.limit(1))
        return oldest

    def notices_unsent(self) -> int:
        return self.connection.scalar(select(func.count()).where(notices.c.send_at.is_not(None))) or 0

    def _briefs(self, *conditions: ColumnElement[bool]) -> list[Brief]:
        query = select(*(incidents.c[name] for name in Brief.__annotations__)).where(*conditions).order_by("id")
        return [build(Brief, row) for row in self.connection.execute(query).mappings()]

    def _counts(self, column: Column[str], *conditions: ColumnElement[bool]) -> Counter[str]:
        rows = self.connection.execute(select(column, func.count()).where(*conditions).group_by(column))
        return Counter({row[0]: row[1] for row in rows})
