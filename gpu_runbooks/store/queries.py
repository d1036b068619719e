"""Queries over many incidents at once, which load none of them whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Column, ColumnElement, Text, and_, case, cast, exists, func, or_, select

from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis, Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason

from ..model.approval import ApprovalStatus
from ..model.incident import Activity, PastIncident, State
from ..model.signal import Runbook
from ..model.telemetry import History
from .tables import Repository, approvals, attempts, audit, build, imported, incidents, notices, suspects

_IS_UNRESOLVED = or_(incidents.c.listens_to.is_not(None), incidents.c.is_out)


@dataclass(frozen=True)
class IncidentRow:
    """An incident's own row."""

    id: int
    node: str
    state: str
    reason: str
    opened_at: datetime
    is_out: bool
    activity: str | None
    claimed_until: datetime | None
    examined_at: datetime | None
    confirmed_at: datetime | None
    fault: str | None


class Counts(Repository):
    def current(self, since: datetime) -> list[IncidentRow]:
        """Whatever can count against a budget, or against a breaker whose window began at that time."""
        is_new = and_(incidents.c.examined_at.is_(None), incidents.c.state.in_((State.OPEN, State.WAITING)))
        is_repairing = incidents.c.activity == Activity.REPAIR
        return self._briefs(or_(incidents.c.is_out, is_repairing, incidents.c.confirmed_at > since, is_new))

    def confirmed(self, since: datetime) -> list[IncidentRow]:
        return self._briefs(incidents.c.confirmed_at > since)

    def worked_on(self, waits: Collection[str]) -> list[IncidentRow]:
        """Out of service, and being repaired or waiting for one of these reasons."""
        is_at_work = or_(incidents.c.state == State.OPEN, incidents.c.reason.in_(waits))
        return self._briefs(incidents.c.is_out, incidents.c.ended_at.is_(None), is_at_work)

    def ended_between(self, start: datetime, end: datetime) -> list[IncidentRow]:
        return self._briefs(incidents.c.ended_at > start, incidents.c.ended_at <= end)

    def recovery_seconds(self, since: datetime) -> list[float]:
        """From opening to end, for each incident that has ended as recovered since then."""
        is_wanted = incidents.c.state == State.RECOVERED, incidents.c.ended_at > since
        rows = self.connection.execute(select(incidents.c.opened_at, incidents.c.ended_at).where(*is_wanted))
        return [(ended - opened).total_seconds() for opened, ended in rows]

    def unresolved(self) -> list[IncidentRow]:
        return self._briefs(or_(incidents.c.listens_to.is_not(None), incidents.c.is_out))

    def inspections_running(self) -> int:
        looking = incidents.c.activity == Activity.INSPECT, incidents.c.claimed_until > self.now
        return self.connection.scalar(select(func.count()).where(*looking)) or 0

    def incidents_by_state(self) -> Counter[str]:
        return self._counts(incidents.c.state)

    def waiting_by_reason(self) -> Counter[str]:
        return self._counts(incidents.c.reason, incidents.c.state == State.WAITING)

    def approvals_by_status(self) -> Counter[str]:
        return self._counts(approvals.c.status)

    def oldest_request(self) -> datetime | None:
        query = select(approvals.c.requested_at).where(approvals.c.status == "pending").order_by("requested_at")
        oldest: datetime | None = self.connection.scalar(query.limit(1))
        return oldest

    def notifications_unsent(self) -> int:
        return self.connection.scalar(select(func.count()).where(notices.c.send_at.is_not(None))) or 0

    def _briefs(self, *conditions: ColumnElement[bool]) -> list[IncidentRow]:
        query = select(*(incidents.c[name] for name in IncidentRow.__annotations__)).where(*conditions).order_by("id")
        return [build(IncidentRow, row) for row in self.connection.execute(query).mappings()]

    def _counts(self, column: Column[str], *conditions: ColumnElement[bool]) -> Counter[str]:
        rows = self.connection.execute(select(column, func.count()).where(*conditions).group_by(column))
        return Counter({row[0]: row[1] for row in rows})


@dataclass(frozen=True)
class IncidentListItem:
    id: int
    node: str
    state: str
    reason: str
    message: str
    opened_at: datetime
    ended_at: datetime | None
    returned_at: datetime | None
    # What its first signals said.
    first_signals: str | None
    has_request: bool


class Lists(Repository):
    """Newest first."""

    def page(
        self,
        count: int,
        before: int | None = None,
        *,
        node: str | None = None,
        state: str | None = None,
        board: str | None = None,
    ) -> list[IncidentListItem]:
        wanted = [column == value for column, value in ((incidents.c.node, node), (incidents.c.state, state)) if value]
        if board:
            blamed = select(attempts.c.incident_id).join(suspects).where(suspects.c.board == board)
            wanted.append(incidents.c.id.in_(blamed))
        return self._lines(count, *wanted, *([incidents.c.id < before] if before else []))

    def unresolved(self) -> list[IncidentListItem]:
        return self._lines(None, _IS_UNRESOLVED)

    def resolved(self, count: int) -> list[IncidentListItem]:
        return self._lines(count, ~_IS_UNRESOLVED)

    def imported_names(self) -> list[str]:
        """Of nodes, as the files spelled them."""
        return list(self.connection.scalars(select(imported.c.node).distinct()))

    def _lines(self, count: int | None, *conditions: ColumnElement[bool]) -> list[IncidentListItem]:
        opening = select(audit.c.detail).where(audit.c.incident == incidents.c.id).order_by(audit.c.id).limit(1)
        own = (incidents.c[name] for name in IncidentListItem.__annotations__ if name in incidents.c)
        asks = exists().where(approvals.c.incident_id == incidents.c.id, approvals.c.status == ApprovalStatus.PENDING)
        query = select(*own, opening.scalar_subquery().label("first_signals"), asks.label("has_request")).where(
            *conditions
        )
        rows = self.connection.execute(query.order_by(incidents.c.id.desc()).limit(count))
        return [build(IncidentListItem, row) for row in rows.mappings()]


@dataclass(frozen=True)
class InspectionResult:
    node: str
    at: datetime
    diagnosis: Diagnosis
    history: History | None


class Faults(Repository):
    def known_at(self, at: datetime) -> list[PastIncident]:
        """Incidents whose node was faulty, in any mode, or was silent and due for a repair. Their ends may be later."""
        # Matched as text: PostgreSQL's JSON operators refuse a whole document if a log line in it has a NUL.
        is_faulty = cast(attempts.c.run, Text).contains(f'"verdict": "{Verdict.FAULTY.value}"')
        is_dead = and_(attempts.c.reason == Reason.UNREACHABLE.value, incidents.c.confirmed_at <= at)
        shown = select(attempts.c.id).where(
            attempts.c.incident_id == incidents.c.id, *_looks_ended_by(at), or_(is_faulty, is_dead)
        )
        is_left_out = or_(incidents.c.state == State.HELD, incidents.c.is_out, incidents.c.returned_at.is_not(None))
        back_at = case(
            (is_left_out, incidents.c.returned_at),
            # A held incident that is cancelled keeps the time at which it was held as its end.
            (incidents.c.state == State.CANCELLED, func.coalesce(incidents.c.reviewed_at, incidents.c.ended_at)),
            (incidents.c.state != State.OPEN, incidents.c.ended_at),
        )
        query = select(incidents.c.node, incidents.c.opened_at, back_at).where(shown.exists()).order_by(incidents.c.id)
        return [PastIncident(*row) for row in self.connection.execute(query)]

    def latest_inspections(self, since: datetime, at: datetime) -> list[InspectionResult]:
        """Each node's last one that gave a diagnosis between those times."""
        answered = *_looks_ended_by(at), attempts.c.ended_at > since, attempts.c.reason == Reason.DIAGNOSED.value
        latest = select(func.max(attempts.c.id)).join(incidents).where(*answered).group_by(incidents.c.node)
        columns = select(incidents.c.node, attempts.c.ended_at, attempts.c.run, attempts.c.history)
        query = columns.join_from(attempts, incidents).where(attempts.c.id.in_(latest.correlate(None)))
        return [
            InspectionResult(
                node, ended_at, Diagnosis.from_dict(run["diagnosis"]), history and History.model_validate(history)
            )
            for node, ended_at, run, history in self.connection.execute(query.order_by(attempts.c.id))
            if run.get("diagnosis")
        ]


def _looks_ended_by(at: datetime) -> tuple[ColumnElement[bool], ...]:
    return attempts.c.runbook == Runbook.INVESTIGATE, attempts.c.ended_at <= at
