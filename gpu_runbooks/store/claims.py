"""Claims: renewable leases that say which process works on which incident."""

from __future__ import annotations

import os
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, and_, or_, select, update

from ansible_collections.gpu.runbooks.plugins.module_utils.base.probe import ProcessId

from ..model.incident import State
from .queries import Counts
from .tables import Repository, incidents

_UNCLAIMED = {"claim": None, "claimant": None, "claimed_until": None}
_IS_NEW = incidents.c.examined_at.is_(None)


@dataclass(frozen=True)
class Claim:
    seconds: float
    token: str = field(default_factory=lambda: secrets.token_hex(8))
    process: ProcessId = field(default_factory=lambda: ProcessId.of(os.getpid()))


class Claims(Repository):
    def take(self, incident_id: int, claim: Claim) -> bool:
        """Claims the incident. False if another process holds it."""
        is_free = or_(incidents.c.claim.is_(None), incidents.c.claim == claim.token)
        holder_columns = {"claim": claim.token, "claimant": claim.process.to_dict()}
        until = self.now + timedelta(seconds=claim.seconds)
        return self._update(incidents.c.id == incident_id, is_free, claimed_until=until, **holder_columns)

    def renew(self, incident_id: int, claim: Claim) -> bool:
        """Renews the claim on all of its incidents, and returns whether it still holds this one."""
        self._update(incidents.c.claim == claim.token, claimed_until=self.now + timedelta(seconds=claim.seconds))
        holder = self.connection.scalar(select(incidents.c.claim).where(incidents.c.id == incident_id))
        return bool(holder == claim.token)

    def release(self, claim: Claim, incident_id: int | None = None) -> None:
        only = [] if incident_id is None else [incidents.c.id == incident_id]
        self._update(incidents.c.claim == claim.token, *only, **_UNCLAIMED)

    def expired(self, live_tokens: Collection[str] = ()) -> list[int]:
        """The incidents whose holder has died or has not renewed its claim, except those held by `live_tokens`."""
        columns = incidents.c.id, incidents.c.claim, incidents.c.claimant, incidents.c.claimed_until
        return [
            row.id
            for row in self.connection.execute(select(*columns).where(incidents.c.claim.is_not(None)))
            if row.claim not in live_tokens
            and (row.claimed_until < self.now or ProcessId.from_dict(row.claimant).is_dead())
        ]

    def release_expired(self, live_tokens: Collection[str] = ()) -> None:
        for incident_id in self.expired(live_tokens):
            self._update(incidents.c.id == incident_id, **_UNCLAIMED)

    def due(self, count: int, new_allowed: int) -> list[int]:
        """The unclaimed incidents to work on. Begun ones come first, so an alert storm cannot delay a node's return."""
        is_due = and_(
            incidents.c.claim.is_(None), or_(incidents.c.state == State.OPEN, incidents.c.wake_at <= self.now)
        )
        query = select(incidents.c.id).where(is_due).order_by(incidents.c.is_out.desc(), incidents.c.id)
        begun = list(self.connection.scalars(query.where(~_IS_NEW).limit(count)))
        inspecting = Counts(self.connection, self.now).inspections_running()
        room = max(0, min(count - len(begun), new_allowed - inspecting))
        return [*begun, *self.connection.scalars(query.where(_IS_NEW).limit(room))]

    def _update(self, *conditions: ColumnElement[bool], **values: Any) -> bool:
        return bool(self.connection.execute(update(incidents).where(*conditions).values(**values)).rowcount)
