"""Incidents in and out of the database."""

from __future__ import annotations

from collections.abc import Collection
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, or_, select, update

from ..engine.incident import ENDED_WELL, Incident, State
from ..errors import BadInput
from ..intake.signal import Signal
from .approvals import approval_of
from .attempts import LIGHT_COLUMNS, attempt_of
from .book import Book, build
from .tables import MAX_ID, approvals, incidents, signals


class NoSuchIncident(BadInput):
    pass


class Incidents(Book):
    def get(self, incident_id: int) -> Incident:
        found = self._read(incidents.c.id == incident_id) if 0 < incident_id <= MAX_ID else []
        if not found:
            raise NoSuchIncident(f"there is no incident {incident_id}")
        return found[0]

    def latest(
        self, count: int | None, node: str | None = None, state: State | None = None, before: int | None = None
    ) -> list[Incident]:
        """The newest ones, oldest first."""
        wanted = [column == value for column, value in ((incidents.c.node, node), (incidents.c.state, state)) if value]
        return self._read(*wanted, *([incidents.c.id < before] if before else []), count=count)

    def awaiting_approval(self) -> list[Incident]:
        pending = select(approvals.c.incident_id).where(approvals.c.status == "pending")
        return self._read(incidents.c.id.in_(pending))

    def open(self, node: str, at: datetime | None = None) -> int:
        blank = {"state": State.OPEN, "version": 1, "reason": "", "message": ""}
        return self._add(incidents, node=node, listens_to=node, opened_at=at or self.now, **blank)

    def listening_to(self, node: str) -> tuple[int, State] | None:
        query = select(incidents.c.id, incidents.c.state).where(incidents.c.listens_to == node)
        row = self.connection.execute(query).first()
        return (row.id, State(row.state)) if row else None

    def closed_well(self, node: str, since: datetime) -> tuple[int, State] | None:
        """The node's latest incident, if it ended since that time with the node in service."""
        columns = incidents.c.id, incidents.c.state, incidents.c.ended_at
        query = select(*columns).where(incidents.c.node == node).order_by(incidents.c.id.desc()).limit(1)
        row = self.connection.execute(query).first()
        return (row.id, State(row.state)) if row and row.state in ENDED_WELL and row.ended_at > since else None

    def change(self, incident_id: int, **values: Any) -> None:
        changed = update(incidents).where(incidents.c.id == incident_id)
        self.connection.execute(changed.values(version=incidents.c.version + 1, **values))

    def wake(self, reasons: Collection[str] | None = None) -> None:
        """Those that wait for one of these reasons, or else all that wait for anything."""
        chosen = [incidents.c.reason.in_(reasons)] if reasons else []
        later = update(incidents).where(incidents.c.wake_at > self.now, *chosen)
        self.connection.execute(later.values(wake_at=self.now))

    def unmute(self, node: str) -> None:
        muted = update(incidents).where(incidents.c.node == node, incidents.c.muted_until.is_not(None))
        self.connection.execute(muted.values(muted_until=None))

    def is_to_be_cancelled(self, incident_id: int) -> bool:
        return bool(self.connection.scalar(select(incidents.c.cancelled_by).where(incidents.c.id == incident_id)))

    def take_for_review(self, before: datetime) -> Incident | None:
        """An incident whose node is out, and has been left alone since that time."""
        query = select(incidents.c.id).where(
            incidents.c.is_out,
            incidents.c.claim.is_(None),
            or_(incidents.c.reviewed_at.is_(None), incidents.c.reviewed_at < before),
        )
        row = self.connection.execute(query.order_by(incidents.c.reviewed_at).limit(1)).first()
        if row:
            self.connection.execute(update(incidents).where(incidents.c.id == row.id).values(reviewed_at=self.now))
        return self.get(row.id) if row else None

    def _read(self, *conditions: ColumnElement[bool], count: int | None = None) -> list[Incident]:
        chosen = select(incidents).where(*conditions).order_by(incidents.c.id.desc()).limit(count)
        ids = chosen.with_only_columns(incidents.c.id)
        rows = self.connection.execute(chosen).mappings()
        found = {row["id"]: build(Incident, row, state=State(row["state"])) for row in rows}

        def parts(query: Any) -> Any:
            return self.connection.execute(query.where(query.selected_columns.incident_id.in_(ids)).order_by("id"))

        for row in parts(select(signals)):
            incident = found[row.incident_id]
            (incident.related if row.is_related else incident.signals).append(Signal.model_validate(row.body))
        for row in parts(select(*LIGHT_COLUMNS)).mappings():
            found[row["incident_id"]].attempts.append(attempt_of(row))
        for row in parts(select(approvals)).mappings():
            found[row["incident_id"]].approvals.append(approval_of(row))
        return list(reversed(found.values()))
