"""Pages of incidents, a line for each."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, or_, select

from .book import Book, build
from .tables import attempts, audit, incidents, suspects


@dataclass(frozen=True)
class Line:
    id: int
    node: str
    state: str
    reason: str
    message: str
    opened_at: datetime
    ended_at: datetime | None
    returned_at: datetime | None
    # What its first signals said.
    heard: str | None


class Lists(Book):
    """Newest first."""

    def page(
        self,
        count: int,
        before: int | None = None,
        *,
        node: str | None = None,
        state: str | None = None,
        board: str | None = None,
    ) -> list[Line]:
        wanted = [column == value for column, value in ((incidents.c.node, node), (incidents.c.state, state)) if value]
        if board:
            blamed = select(attempts.c.incident_id).join(suspects).where(suspects.c.board == board)
            wanted.append(incidents.c.id.in_(blamed))
        return self._lines(count, *wanted, *([incidents.c.id < before] if before else []))

    def unresolved(self) -> list[Line]:
        return self._lines(None, or_(incidents.c.listens_to.is_not(None), incidents.c.is_out))

    def _lines(self, count: int | None, *conditions: ColumnElement[bool]) -> list[Line]:
        opening = select(audit.c.detail).where(audit.c.incident == incidents.c.id).order_by(audit.c.id).limit(1)
        own = (incidents.c[name] for name in Line.__annotations__ if name in incidents.c)
        query = select(*own, opening.scalar_subquery().label("heard")).where(*conditions)
        rows = self.connection.execute(query.order_by(incidents.c.id.desc()).limit(count))
        return [build(Line, row) for row in rows.mappings()]
