"""Queries over many incidents at once, which load no incident in full."""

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
from .tables import NOW, Repository, approvals, attempts, audit, build, filters, imported, incidents, notices, suspects

_IS_INSPECTION = attempts.c.runbook == Runbook.INVESTIGATE
IS_UNRESOLVED = or_(incidents.c.listens_to.is_not(None), incidents.c.is_out)


@dataclass(frozen=True)
class IncidentRow:
    """Columns of the incidents table, without the incident's signals, attempts and approvals."""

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
    """Queries for the fleet guards, the metrics, the silences and the digest."""

    _ROWS = select(*(incidents.c[name] for name in IncidentRow.__annotations__)).order_by("id")
    _INSPECTIONS = select(func.count()).where(incidents.c.activity == Activity.INSPECT, incidents.c.claimed_until > NOW)

    def current(self, since: datetime) -> list[IncidentRow]:
        """The incidents that can count against a budget, or against a breaker whose window began at `since`."""
        is_new = and_(incidents.c.examined_at.is_(None), incidents.c.state.in_((State.OPEN, State.WAITING)))
        is_repairing = incidents.c.activity == Activity.REPAIR
        return self._rows(or_(incidents.c.is_out, is_repairing, incidents.c.confirmed_at > since, is_new))

    def confirmed(self, since: datetime) -> list[IncidentRow]:
        return self._rows(incidents.c.confirmed_at > since)

    def worked_on(self, waits: Collection[str]) -> list[IncidentRow]:
        """The incidents whose node is out of service, and is in repair or waits for one of the reasons in `waits`."""
        is_active = or_(incidents.c.state == State.OPEN, incidents.c.reason.in_(waits))
        return self._rows(incidents.c.is_out, incidents.c.ended_at.is_(None), is_active)

    def ended_between(self, start: datetime, end: datetime) -> list[IncidentRow]:
        return self._rows(incidents.c.ended_at > start, incidents.c.ended_at <= end)

    def recovery_seconds(self, since: datetime) -> list[float]:
        """The time from opening to recovery of each incident that has recovered since then."""
        is_wanted = incidents.c.state == State.RECOVERED, incidents.c.ended_at > since
        rows = self.connection.execute(select(incidents.c.opened_at, incidents.c.ended_at).where(*is_wanted))
        return [(ended - opened).total_seconds() for opened, ended in rows]

    def unresolved(self) -> list[IncidentRow]:
        return self._rows(IS_UNRESOLVED)

    def inspections_running(self) -> int:
        return self.connection.scalar(self._INSPECTIONS, {"now": self.now}) or 0

    def incidents_by_state(self) -> Counter[str]:
        return self._counts(incidents.c.state)

    def waiting_by_reason(self) -> Counter[str]:
        return self._counts(incidents.c.reason, incidents.c.state == State.WAITING)

    def approvals_by_status(self) -> Counter[str]:
        return self._counts(approvals.c.status)

    def oldest_request(self) -> datetime | None:
        query = select(approvals.c.requested_at).filter_by(status=ApprovalStatus.PENDING).order_by("requested_at")
        oldest: datetime | None = self.connection.scalar(query.limit(1))
        return oldest

    def notifications_unsent(self) -> int:
        return self.connection.scalar(select(func.count()).where(notices.c.send_at.is_not(None))) or 0

    def _rows(self, *conditions: ColumnElement[bool]) -> list[IncidentRow]:
        return [IncidentRow(*row) for row in self.connection.execute(self._ROWS.where(*conditions))]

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
    # The summary of the signals that opened the incident.
    first_signals: str | None
    fault: str | None
    has_request: bool
    is_out: bool
    # Who has last ordered or run a playbook that takes a node out.
    taken_out_by: str | None


class Lists(Repository):
    """The console's lists of incidents, newest first."""

    def page(
        self,
        count: int,
        before: int | None = None,
        *,
        node: str | None = None,
        state: str | None = None,
        board: str | None = None,
    ) -> list[IncidentListItem]:
        wanted = filters(incidents, before, node=node, state=state)
        if board:
            blamed = select(attempts.c.incident_id).join(suspects).where(suspects.c.board == board)
            wanted.append(incidents.c.id.in_(blamed))
        return self._items(count, *wanted)

    def unresolved(self) -> list[IncidentListItem]:
        return self._items(None, IS_UNRESOLVED)

    def resolved(self, count: int) -> list[IncidentListItem]:
        return self._items(count, ~IS_UNRESOLVED)

    def changed_since(self, since: datetime, count: int) -> list[IncidentListItem]:
        return self._items(count, incidents.c.id.in_(select(audit.c.incident).where(audit.c.at >= since)))

    def imported_names(self) -> list[str]:
        """The node names of the imported incidents, as the files spelled them."""
        return list(self.connection.scalars(select(imported.c.node).filter_by(removed_by=None).distinct()))

    def _items(self, count: int | None, *conditions: ColumnElement[bool]) -> list[IncidentListItem]:
        opening = select(audit.c.detail).where(audit.c.incident == incidents.c.id).order_by(audit.c.id).limit(1)
        own = (incidents.c[name] for name in IncidentListItem.__annotations__ if name in incidents.c)
        has_request = exists().where(
            approvals.c.incident_id == incidents.c.id, approvals.c.status == ApprovalStatus.PENDING
        )
        by_a_person = (
            audit.c.action.in_(("ordered", "ran_by_hand")),
            ~audit.c.detail.startswith(Runbook.RETURN_TO_SERVICE),
        )
        people = select(audit.c.actor).where(audit.c.incident == incidents.c.id, *by_a_person)
        run_by = people.order_by(audit.c.id.desc()).limit(1).scalar_subquery().label("taken_out_by")
        query = select(*own, opening.scalar_subquery().label("first_signals"), has_request.label("has_request"), run_by)
        query = query.where(*conditions)
        rows = self.connection.execute(query.order_by(incidents.c.id.desc()).limit(count))
        return [build(IncidentListItem, row) for row in rows.mappings()]


@dataclass(frozen=True)
class InspectionResult:
    node: str
    at: datetime
    diagnosis: Diagnosis
    history: History | None


class Faults(Repository):
    """Queries for the failure risk ranking."""

    def known_at(self, at: datetime, node: str | None = None) -> list[PastIncident]:
        """The incidents whose node had been found faulty, or unreachable and due for repair, by `at`.

        Their ends may be later than `at`.
        """
        # Matched as text: PostgreSQL's JSON operators refuse a whole document if a log line in it has a NUL.
        is_faulty = cast(attempts.c.run, Text).contains(f'"verdict": "{Verdict.FAULTY.value}"')
        is_dead = and_(attempts.c.reason == Reason.UNREACHABLE.value, incidents.c.confirmed_at <= at)
        shown = select(attempts.c.id).where(
            attempts.c.incident_id == incidents.c.id, *_inspections_ended_by(at), or_(is_faulty, is_dead)
        )
        stayed_out = or_(incidents.c.state == State.HELD, incidents.c.is_out, incidents.c.returned_at.is_not(None))
        back_at = case(
            (stayed_out, incidents.c.returned_at),
            # A held incident that is cancelled keeps the time of the hold as `ended_at`.
            (incidents.c.state == State.CANCELLED, func.coalesce(incidents.c.reviewed_at, incidents.c.ended_at)),
            (incidents.c.state != State.OPEN, incidents.c.ended_at),
        )
        was_run_by_hand = exists().where(audit.c.incident == incidents.c.id, audit.c.action == "ran_by_hand")
        by_hand = incidents.c.confirmed_at <= at, was_run_by_hand
        query = select(incidents.c.node, incidents.c.opened_at, back_at, incidents.c.fault).order_by(incidents.c.id)
        query = query.where(or_(shown.exists(), and_(*by_hand)), *filters(incidents, node=node))
        return [PastIncident(*row) for row in self.connection.execute(query)]

    def latest_inspections(self, since: datetime, at: datetime) -> list[InspectionResult]:
        """Each node's latest inspection that gave a diagnosis between those times."""
        answered = *_inspections_ended_by(at), attempts.c.ended_at > since, attempts.c.reason == Reason.DIAGNOSED.value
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


def _inspections_ended_by(at: datetime) -> tuple[ColumnElement[bool], ...]:
    return _IS_INSPECTION, attempts.c.ended_at <= at
