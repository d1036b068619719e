"""Past incidents that were brought in from a file. They feed the reports, and never a repair or a budget."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from sqlalchemy import bindparam, insert, select, update

from ..history.records import Record
from .book import Book
from .tables import imported

_FIELDS = ("node", "started_at", "resolved_at", "fault", "rack")


class Imported(Book):
    def all(self, node: str | None = None) -> dict[int, Record]:
        """By id, in the order of their starts."""
        query = select(imported.c.id, *(imported.c[name] for name in _FIELDS)).order_by("started_at", "id")
        rows = self.connection.execute(query.where(imported.c.node == node) if node else query)
        return {row[0]: Record(*row[1:]) for row in rows}

    def store(self, new: Sequence[Record], changed: Mapping[int, Record]) -> None:
        if new:
            self.connection.execute(insert(imported), [_columns(it) for it in new])
        if changed:
            by_id = update(imported).where(imported.c.id == bindparam("known"))
            self.connection.execute(by_id, [{"known": known, **_columns(it)} for known, it in changed.items()])


def _columns(record: Record) -> dict[str, object]:
    return {name: getattr(record, name) for name in _FIELDS}
