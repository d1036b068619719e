"""Signals, and the nodes whose stalls an incident explains."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import delete, insert, select, update

from ..intake.signal import Signal
from .book import Book
from .tables import incidents, peers, signals

# Well under either database's limit on parameters.
_VALUES_A_QUERY = 500


class Mute(NamedTuple):
    incident: int
    node: str
    until: datetime


class Signals(Book):
    def add(self, incident_id: int, keyed: Iterable[tuple[Signal, str | None]], *, related: bool = False) -> None:
        shared = {"incident_id": incident_id, "received_at": self.now, "is_related": related}
        rows = [{**shared, "key": key, "body": it.model_dump(mode="json", exclude_none=True)} for it, key in keyed]
        self.connection.execute(insert(signals), rows)

    def heard(self, keys: Sequence[str], since: datetime) -> set[str]:
        """The keys that have come since that time."""
        query = select(signals.c.key).where(signals.c.received_at > since)
        return {
            key for batch in _batches(keys) for key in self.connection.scalars(query.where(signals.c.key.in_(batch)))
        }

    def muted(self, keys: Sequence[str]) -> dict[str, Mute]:
        """Those whose incident was cancelled."""
        query = select(signals.c.key, *incidents.c["id", "node", "muted_until"]).join(incidents)
        query = query.where(incidents.c.muted_until > self.now)
        rows = (
            row for batch in _batches(keys) for row in self.connection.execute(query.where(signals.c.key.in_(batch)))
        )
        return {key: Mute(*rest) for key, *rest in rows}

    def has_alerts(self, incident_id: int) -> bool:
        """Signals that can be repeated."""
        query = select(signals.c.id).where(signals.c.incident_id == incident_id, signals.c.key.is_not(None))
        return self.connection.scalar(query.limit(1)) is not None

    def after(self, incident_id: int, count: int, *, without_repeats: bool = False) -> list[int]:
        """The ids of the incident's own signals, less the first so many."""
        own = select(signals).where(signals.c.incident_id == incident_id, ~signals.c.is_related).order_by("id")
        rows = [(row.id, row.key or str(row.body)) for row in self.connection.execute(own)]
        known = {what for _, what in rows[:count]} if without_repeats else set()
        return [number for number, what in rows[count:] if what not in known]

    def latest(self, incident_id: int, count: int, since: datetime) -> list[Signal]:
        """Only those with a key: what a person has given to `run` stands for no alert."""
        is_fresh = signals.c.key.is_not(None), signals.c.received_at > since
        own = select(signals.c.body).where(signals.c.incident_id == incident_id, *is_fresh)
        return list(map(Signal.model_validate, self.connection.scalars(own.order_by(signals.c.id.desc()).limit(count))))

    def move(self, ids: Sequence[int], incident_id: int) -> None:
        for batch in _batches(ids):
            self.connection.execute(update(signals).where(signals.c.id.in_(batch)).values(incident_id=incident_id))

    def note_peers(self, incident_id: int, nodes: Collection[str]) -> None:
        self.connection.execute(delete(peers).where(peers.c.incident_id == incident_id))
        self.connection.execute(insert(peers), [{"incident_id": incident_id, "node": node} for node in nodes])

    def cause_of_stall(self, node: str, since: datetime) -> int | None:
        """The incident of a node that shares a job with this one, and was found faulty since that time."""
        query = select(incidents.c.id).join(peers).where(peers.c.node == node, incidents.c.listens_to.is_not(None))
        found: int | None = self.connection.scalar(query.where(incidents.c.confirmed_at > since).order_by("id"))
        return found


def _batches(values: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (values[start : start + _VALUES_A_QUERY] for start in range(0, len(values), _VALUES_A_QUERY))
