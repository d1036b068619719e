"""Which process works on which incident."""

from __future__ import annotations

import os
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import timedelta

from sqlalchemy import bindparam, or_, select, update

from ansible_collections.gpu.runbooks.plugins.module_utils.base.probe import ProcessId

from ..model.incident import State
from .queries import Counts
from .tables import NOW, Repository, incidents

_UNCLAIMED = {"claim": None, "claimant": None, "claimed_until": None}


@dataclass(frozen=True)
class Claim:
    seconds: float
    token: str = field(default_factory=lambda: secrets.token_hex(8))
    process: ProcessId = field(default_factory=lambda: ProcessId.of(os.getpid()))


class Claims(Repository):
    """Renewable leases that say which process works on which incident."""

    _RENEW = update(incidents).where(incidents.c.claim == bindparam("token")).returning(incidents.c.id)
    _HELD = select(*incidents.c["id", "claim", "claimant", "claimed_until"]).where(incidents.c.claim.is_not(None))
    _DUE = (
        select(incidents.c.id)
        .where(incidents.c.claim.is_(None))
        .where(or_(incidents.c.state == State.OPEN, incidents.c.wake_at <= NOW, incidents.c.on_hold_at <= NOW))
        .order_by(incidents.c.is_out.desc(), incidents.c.id)
        .limit(bindparam("count"))
    )
    _BEGUN, _NEW = _DUE.where(incidents.c.examined_at.is_not(None)), _DUE.where(incidents.c.examined_at.is_(None))

    def take(self, incident_id: int, claim: Claim) -> bool:
        """Claims the incident. False if another process holds it."""
        is_free = or_(incidents.c.claim.is_(None), incidents.c.claim == claim.token)
        holder_columns = {"claim": claim.token, "claimant": claim.process.to_dict()}
        until = self.now + timedelta(seconds=claim.seconds)
        return (
            self._update(incidents, incidents.c.id == incident_id, is_free, claimed_until=until, **holder_columns) > 0
        )

    def renew(self, incident_id: int, claim: Claim) -> bool:
        """Renews the claim on all of its incidents, and returns whether it still holds this one."""
        renewal = {"token": claim.token, "claimed_until": self.now + timedelta(seconds=claim.seconds)}
        return incident_id in self.connection.scalars(self._RENEW, renewal).all()

    def release(self, claim: Claim, incident_id: int | None = None) -> None:
        only = [] if incident_id is None else [incidents.c.id == incident_id]
        self._update(incidents, incidents.c.claim == claim.token, *only, **_UNCLAIMED)

    def expired(self, live_tokens: Collection[str] = ()) -> list[int]:
        """The incidents whose holder has died or has not renewed its claim, except those held by `live_tokens`."""
        return [
            row.id
            for row in self.connection.execute(self._HELD)
            if row.claim not in live_tokens
            and (row.claimed_until < self.now or ProcessId.from_dict(row.claimant).is_dead())
        ]

    def release_expired(self, live_tokens: Collection[str] = ()) -> None:
        for incident_id in self.expired(live_tokens):
            self._update(incidents, incidents.c.id == incident_id, **_UNCLAIMED)

    def due(self, count: int, new_allowed: int) -> list[int]:
        """The unclaimed incidents to work on. Begun ones come first, so an alert storm cannot delay a node's return."""
        # SQLite reads a negative LIMIT as none, and PostgreSQL refuses it.
        begun = self.connection.scalars(self._BEGUN, {"now": self.now, "count": max(0, count)}).all()
        inspecting = Counts(self.connection, self.now).inspections_running()
        room = max(0, min(count - len(begun), new_allowed - inspecting))
        return [*begun, *self.connection.scalars(self._NEW, {"now": self.now, "count": room})]
