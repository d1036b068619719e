"""The audit trail and the outbox of notifications. Both are written in the transaction that makes the decision."""

from __future__ import annotations

import logging
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum, auto

from sqlalchemy import ColumnElement, delete, select

from .tables import Repository, audit, build, filters, notices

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
class Audit(Repository):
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
        """The newest `count` entries, oldest first."""
        return self._newest(count, *filters(audit, before, incident=incident, node=node))

    def since(self, moment: datetime, count: int, actions: Collection[str]) -> list[Entry]:
        """The newest `count` entries of those kinds, oldest first."""
        return self._newest(count, audit.c.at >= moment, audit.c.action.in_(actions))

    def last_of(self, actions: Collection[str]) -> Entry | None:
        return next(iter(self._newest(1, audit.c.action.in_(actions))), None)

    def _newest(self, count: int | None, *conditions: ColumnElement[bool]) -> list[Entry]:
        query = select(audit).where(*conditions).order_by(audit.c.id.desc()).limit(count)
        return [build(Entry, row) for row in self.connection.execute(query).mappings()][::-1]

    def log(self) -> int:
        """Logs this transaction's entries and returns their number. Call it after the commit, never on a rollback."""
        for entry in self._written:
            fields = {name: value for name, value in asdict(entry).items() if name not in ("at", "detail") and value}
            _log.info("%s", entry.detail, extra={"fields": fields})
        return len(self._written)


class Tier(StrEnum):
    PAGE = auto()
    NOTIFY = auto()
    DIGEST = auto()


@dataclass
class Notification:
    # Of two notifications with the same key, only the first is sent.
    key: str
    tier: Tier
    title: str
    body: str
    # Fingerprints of the destinations that have received it.
    delivered: list[str] = field(default_factory=list)
    created_at: datetime | None = None


class Outbox(Repository):
    def has(self, key: str) -> bool:
        return self.connection.scalar(select(notices.c.id).where(notices.c.key == key)) is not None

    def add(self, notification: Notification) -> None:
        if not self.has(notification.key):
            self._add(notices, **vars(notification) | {"created_at": self.now, "send_at": self.now})

    def due(self, count: int) -> list[Notification]:
        query = select(notices).where(notices.c.send_at <= self.now).order_by("id").limit(count)
        return [build(Notification, row, tier=Tier(row["tier"])) for row in self.connection.execute(query).mappings()]

    def reschedule(self, notification: Notification, wait: timedelta | None) -> None:
        """Sends the notification again after `wait`. With None, it is never sent again."""
        send_at = None if wait is None else self.now + wait
        self._update(notices, notices.c.key == notification.key, delivered=notification.delivered, send_at=send_at)

    def delete_before(self, cutoff: datetime) -> None:
        self.connection.execute(delete(notices).where(notices.c.created_at < cutoff))
