"""Incidents in the database, with their signals and approvals."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Select, bindparam, delete, insert, or_, select, update

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Job

from ..errors import BadInput
from ..model.approval import Approval, ApprovalStatus
from ..model.incident import SUCCESS_STATES, Incident, State
from ..model.order import Order
from ..model.signal import Signal
from .attempts import LIGHT_COLUMNS, attempt_of
from .queries import IS_UNRESOLVED
from .tables import MAX_ID, ROW, Repository, approvals, build, filters, incidents, peers, signals

# Well under either database's limit on parameters.
_BATCH_SIZE = 500
_UPDATE_INCIDENT = update(incidents).where(incidents.c.id == ROW)


class NoSuchIncident(BadInput):
    """No incident, investigation or rollout has that id. The API answers 404."""


class Mute(NamedTuple):
    """A cancelled incident whose alerts are dropped until a given time."""

    incident: int
    node: str
    until: datetime


def _parts_in(*columns: Any) -> Select[Any]:
    query = select(*columns)
    return query.where(query.selected_columns.incident_id.in_(bindparam("ids", expanding=True))).order_by("id")


class Incidents(Repository):
    _NEWEST_FIRST = select(incidents).order_by(incidents.c.id.desc())
    _BY_ID = select(incidents).where(incidents.c.id == ROW)
    _SIGNALS, _ATTEMPTS, _APPROVALS = _parts_in(signals), _parts_in(*LIGHT_COLUMNS), _parts_in(approvals)
    _CHANGE = _UPDATE_INCIDENT.values(version=incidents.c.version + 1)

    def get(self, incident_id: int) -> Incident:
        found = self._read(self._BY_ID, row=incident_id) if 0 < incident_id <= MAX_ID else []
        if not found:
            raise NoSuchIncident(f"there is no incident {incident_id}")
        return found[0]

    def latest(
        self, count: int | None, node: str | None = None, state: State | None = None, before: int | None = None
    ) -> list[Incident]:
        """The newest `count` incidents, oldest first."""
        return self._read(self._NEWEST_FIRST.where(*filters(incidents, before, node=node, state=state)).limit(count))

    def awaiting_approval(self) -> list[Incident]:
        pending = select(approvals.c.incident_id).where(approvals.c.status == ApprovalStatus.PENDING)
        return self._read(self._NEWEST_FIRST.where(incidents.c.id.in_(pending)))

    def unresolved(self, node: str | None = None) -> list[Incident]:
        """Those that have not ended, or whose node is held or still out of service. Oldest first."""
        return self._read(self._NEWEST_FIRST.where(IS_UNRESOLVED, *filters(incidents, node=node)))

    def current(self, node: str) -> Incident | None:
        """The unresolved incident that an order for the node would join."""
        return max(self.unresolved(node), key=lambda it: (bool(it.listens_to), it.id), default=None)

    def current_or_latest(self, node: str) -> Incident | None:
        return self.current(node) or next(iter(self.latest(1, node)), None)

    def changed_since(self, moment: datetime) -> set[str]:
        """The nodes that a playbook is working on, or whose incident has changed its state since then."""
        has_changed = or_(incidents.c.claim.is_not(None), incidents.c.reviewed_at >= moment)
        return set(self.connection.scalars(select(incidents.c.node).where(has_changed)))

    def add_ended(self, node: str, at: datetime, **values: Any) -> int:
        """For a run by hand. No worker takes it until a signal has joined it."""
        return self._add(incidents, node=node, version=1, opened_at=at, examined_at=at, **values)

    def set_order(self, incident: Incident, order: Order) -> None:
        incident.order = order
        self.change(incident.id, order=asdict(order))

    def open(self, node: str, at: datetime | None = None) -> int:
        blank = {"state": State.OPEN, "version": 1, "reason": "", "message": ""}
        return self._add(incidents, node=node, listens_to=node, opened_at=at or self.now, **blank)

    def accepting_signals(self, node: str) -> tuple[int, State] | None:
        """The id and state of the incident that the node's new signals join, if there is one."""
        query = select(incidents.c.id, incidents.c.state).where(incidents.c.listens_to == node)
        row = self.connection.execute(query).first()
        return (row.id, State(row.state)) if row else None

    def recently_succeeded(self, node: str, since: datetime) -> tuple[int, State] | None:
        """The node's latest incident, if it ended since that time with the node in service."""
        columns = incidents.c.id, incidents.c.state, incidents.c.ended_at
        query = select(*columns).where(incidents.c.node == node).order_by(incidents.c.id.desc()).limit(1)
        row = self.connection.execute(query).first()
        return (row.id, State(row.state)) if row and row.state in SUCCESS_STATES and row.ended_at > since else None

    def change(self, incident_id: int, **values: Any) -> None:
        self.connection.execute(self._CHANGE, {"row": incident_id, **values})

    def wake(self, reasons: Collection[str] | None = None) -> None:
        """Makes sleeping incidents due now: those that wait for one of `reasons`, or else all."""
        chosen = [incidents.c.reason.in_(reasons)] if reasons else []
        self._update(incidents, incidents.c.wake_at > self.now, *chosen, wake_at=self.now)

    def unmute(self, node: str) -> None:
        self._update(incidents, incidents.c.node == node, incidents.c.muted_until.is_not(None), muted_until=None)

    def is_overruled(self, incident: Incident) -> bool:
        """Whether someone has cancelled the incident, or given a new order, since it was read."""
        query = select(incidents.c.cancelled_by, incidents.c.order).where(incidents.c.id == incident.id)
        cancelled_by, order = self.connection.execute(query).one()
        return bool(cancelled_by and not incident.cancelled_by) or (order and Order(**order)) != incident.order

    def take_for_resync(self, before: datetime) -> Incident | None:
        """An unclaimed incident whose node is out of service and was last checked before `before`. Marks it checked."""
        query = select(incidents.c.id).where(
            incidents.c.is_out,
            incidents.c.claim.is_(None),
            or_(incidents.c.reviewed_at.is_(None), incidents.c.reviewed_at < before),
        )
        row = self.connection.execute(query.order_by(incidents.c.reviewed_at).limit(1)).first()
        if row:
            self.connection.execute(_UPDATE_INCIDENT, {"row": row.id, "reviewed_at": self.now})
        return self.get(row.id) if row else None

    def _read(self, newest_first: Select[Any], **parameters: Any) -> list[Incident]:
        rows = self.connection.execute(newest_first, parameters).mappings()
        found = {row["id"]: _incident_of(row) for row in rows}

        def parts(query: Select[Any]) -> Iterator[Mapping[Any, Any]]:
            for ids in _batches(list(found)):
                yield from self.connection.execute(query, {"ids": ids}).mappings()

        for row in parts(self._SIGNALS):
            incident = found[row["incident_id"]]
            (incident.related if row["is_related"] else incident.signals).append(Signal.model_validate(row["body"]))
        for row in parts(self._ATTEMPTS):
            found[row["incident_id"]].attempts.append(attempt_of(row))
        for row in parts(self._APPROVALS):
            found[row["incident_id"]].approvals.append(approval_of(row))
        return list(reversed(found.values()))


class Signals(Repository):
    def add(self, incident_id: int, keyed: Iterable[tuple[Signal, str | None]], *, related: bool = False) -> None:
        shared = {"incident_id": incident_id, "received_at": self.now, "is_related": related}
        rows = [{**shared, "key": key, "body": it.model_dump(mode="json", exclude_none=True)} for it, key in keyed]
        self.connection.execute(insert(signals), rows)

    def keys_seen(self, keys: Sequence[str], since: datetime) -> set[str]:
        """The `keys` that have been received since that time."""
        query = select(signals.c.key).where(signals.c.received_at > since)
        return {
            key for batch in _batches(keys) for key in self.connection.scalars(query.where(signals.c.key.in_(batch)))
        }

    def muted(self, keys: Sequence[str]) -> dict[str, Mute]:
        """The `keys` that belong to a cancelled incident which is still muted."""
        query = select(signals.c.key, *incidents.c["id", "node", "muted_until"]).join(incidents)
        query = query.where(incidents.c.muted_until > self.now)
        rows = (
            row for batch in _batches(keys) for row in self.connection.execute(query.where(signals.c.key.in_(batch)))
        )
        return {key: Mute(*rest) for key, *rest in rows}

    def has_alerts(self, incident_id: int) -> bool:
        """Whether the incident has signals with a key, which a monitor may send again."""
        query = select(signals.c.id).where(signals.c.incident_id == incident_id, signals.c.key.is_not(None))
        return self.connection.scalar(query.limit(1)) is not None

    def after(self, incident_id: int, count: int, *, without_repeats: bool = False) -> list[int]:
        """The ids of the incident's own signals after the first `count`."""
        own = select(signals).where(signals.c.incident_id == incident_id, ~signals.c.is_related).order_by("id")
        rows = [(row.id, row.key or str(row.body)) for row in self.connection.execute(own)]
        known = {what for _, what in rows[:count]} if without_repeats else set()
        return [number for number, what in rows[count:] if what not in known]

    def latest(self, incident_id: int, count: int, since: datetime) -> list[Signal]:
        """The newest signals that have a key. A payload that a person gave to `run` duplicates no alert."""
        is_fresh = signals.c.key.is_not(None), signals.c.received_at > since
        own = select(signals.c.body).where(signals.c.incident_id == incident_id, *is_fresh)
        return list(map(Signal.model_validate, self.connection.scalars(own.order_by(signals.c.id.desc()).limit(count))))

    def move(self, ids: Sequence[int], incident_id: int) -> None:
        for batch in _batches(ids):
            self._update(signals, signals.c.id.in_(batch), incident_id=incident_id)

    def set_peers(self, incident_id: int, nodes: Collection[str]) -> None:
        self.connection.execute(delete(peers).where(peers.c.incident_id == incident_id))
        self.connection.execute(insert(peers), [{"incident_id": incident_id, "node": node} for node in nodes])

    def cause_of_stall(self, node: str, since: datetime) -> int | None:
        """The incident of a node that shares a job with this one, and was found faulty since that time."""
        query = select(incidents.c.id).join(peers).where(peers.c.node == node, incidents.c.listens_to.is_not(None))
        found: int | None = self.connection.scalar(query.where(incidents.c.confirmed_at > since).order_by("id"))
        return found


class Approvals(Repository):
    def request(
        self, incident_id: int, plan: list[str], jobs: list[Job], evidence: list[str], seconds: float
    ) -> Approval:
        approval = Approval(0, plan, evidence, self.now, self.now + timedelta(seconds=seconds), jobs=jobs)
        approval.id = self._add(approvals, incident_id=incident_id, **_approval_columns(approval))
        return approval

    def answer(self, approval: Approval, status: ApprovalStatus) -> None:
        """Sets the status, and also stores any other field that the caller has changed."""
        approval.status, approval.answered_at = status, self.now
        self._update(approvals, approvals.c.id == approval.id, **_approval_columns(approval))

    def expire_granted(self, incident_id: int) -> None:
        """Ends the incident's approvals: each is for the repair that was shown, not for later faults of the node."""
        is_valid = approvals.c.status == ApprovalStatus.GRANTED, approvals.c.expires_at > self.now
        self._update(approvals, approvals.c.incident_id == incident_id, *is_valid, expires_at=self.now)


def _incident_of(row: Mapping[Any, Any]) -> Incident:
    return build(Incident, row, state=State(row["state"]), order=row["order"] and Order(**row["order"]))


def approval_of(row: Mapping[Any, Any]) -> Approval:
    return build(Approval, row, status=ApprovalStatus(row["status"]), jobs=list(map(Job.from_dict, row["jobs"] or ())))


def _approval_columns(approval: Approval) -> dict[str, Any]:
    plain = {name: value for name, value in vars(approval).items() if name != "id"}
    return plain | {"jobs": [job.to_dict() for job in approval.jobs]}


def _batches(values: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (values[start : start + _BATCH_SIZE] for start in range(0, len(values), _BATCH_SIZE))
