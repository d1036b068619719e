"""Pages of incidents, a line for each."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, exists, or_, select

from ..engine.approval import Answer
from .book import Book, build
from .tables import approvals, attempts, audit, imported, incidents, suspects

_IS_UNRESOLVED = or_(incidents.c.listens_to.is_not(None), incidents.c.is_out)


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
    has_request: bool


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
        return self._lines(None, _IS_UNRESOLVED)

    def resolved(self, count: int) -> list[Line]:
        return self._lines(count, ~_IS_UNRESOLVED)

    def imported_names(self) -> list[str]:
        """Of nodes, as the files spelled them."""
        return list(self.connection.scalars(select(imported.c.node).distinct()))

    def _lines(self, count: int | None, *conditions: ColumnElement[bool]) -> list[Line]:
        opening = select(audit.c.detail).where(audit.c.incident == incidents.c.id).order_by(audit.c.id).limit(1)
        own = (incidents.c[name] for name in Line.__annotations__ if name in incidents.c)
        asks = exists().where(approvals.c.incident_id == incidents.c.id, approvals.c.status == Answer.PENDING)
        query = select(*own, opening.scalar_subquery().label("heard"), asks.label("has_request")).where(*conditions)
        rows = self.connection.execute(query.order_by(incidents.c.id.desc()).limit(count))
        return [build(Line, row) for row in rows.mappings()]
