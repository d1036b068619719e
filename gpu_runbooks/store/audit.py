"""Every decision, stored in the transaction that carries it out."""

from __future__ import annotations

import logging
from dataclasses import asdict, dataclass, field
from datetime import datetime

from sqlalchemy import select

from .book import Book, build
from .tables import audit

RUNNER = "gpu-runbooks"
_log = logging.getLogger("gpu_runbooks.audit")


@dataclass(frozen=True)
class Entry:
    id: int
    at: datetime
    actor: str
    action: str
    detail: str
    incident: int | None
    node: str | None


@dataclass
class Audit(Book):
    _written: list[Entry] = field(default_factory=list)

    def record(
        self, action: str, detail: str, incident: int | None = None, node: str | None = None, *, actor: str = RUNNER
    ) -> None:
        values = {
            "at": self.now,
            "actor": actor,
            "action": action,
            "detail": detail,
            "incident": incident,
            "node": node,
        }
        self._written.append(build(Entry, values, id=self._add(audit, **values)))

    def latest(
        self, count: int | None, incident: int | None = None, node: str | None = None, before: int | None = None
    ) -> list[Entry]:
        """The newest ones, oldest first."""
        wanted = [column == value for column, value in ((audit.c.incident, incident), (audit.c.node, node)) if value]
        query = select(audit).where(*wanted, *([audit.c.id < before] if before else []))
        rows = self.connection.execute(query.order_by(audit.c.id.desc()).limit(count)).mappings()
        return [build(Entry, row) for row in rows][::-1]

    def log(self) -> int:
        """After the commit, so that the log tells of nothing that was rolled back. Gives how many there were."""
        for entry in self._written:
            fields = {name: value for name, value in asdict(entry).items() if name not in ("at", "detail") and value}
            _log.info("%s", entry.detail, extra={"fields": fields})
        return len(self._written)
