"""What the report reads: an outline of each incident, and the incidents that were imported from a file."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from pydantic_core import from_json
from sqlalchemy import (
    Column,
    ColumnElement,
    Select,
    Text,
    and_,
    bindparam,
    cast,
    delete,
    func,
    insert,
    literal_column,
    or_,
    select,
    update,
)

from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Verdict

from ..model.incident import LEFT_THE_INVENTORY, BlockReason, PastIncident, State
from ..model.signal import Runbook
from .tables import Repository, approvals, attempts, audit, filters, imported, incidents, signals

_RUN_FIELDS = (
    "gpu_count",
    "fenced",
    "fenced_by_other",
    "node_is_down",
    "has_lost_gpu",
    "acted",
    "hung_work",
    "jobs",
    "on_probation",
    "diagnosis.verdict",
    "diagnosis.findings.0.check",
    "diagnosis.findings.0.code",
)
_CANCEL = "cancel_requested"
_NEEDS_A_PERSON = ("approval_requested", "approval_granted", "ordered", "ran_by_hand", _CANCEL, State.HELD)
_FIELDS = ("node", "started_at", "resolved_at", "fault", "rack")


class AttemptOutline(NamedTuple):
    """The parts of an attempt that the report needs. Times in all outlines are Unix seconds."""

    runbook: str
    reason: str | None
    started_at: float
    ended_at: float | None
    phases: dict[str, float]
    is_dry: bool
    began_at: float | None
    # These follow the order of _RUN_FIELDS.
    gpu_count: int | None
    fenced: bool
    fenced_by_other: bool
    node_is_down: bool
    has_lost_gpu: bool
    acted: bool
    hung_work: list[str] | None
    jobs: list[dict[str, Any]] | None
    on_probation: list[str] | None
    verdict: str | None
    check: str | None
    code: int | None


class SignalOutline(NamedTuple):
    """The parts of a signal that the report needs."""

    is_related: bool
    started_at: float | None
    fault: str | None
    xid: int | None


@dataclass(slots=True)
class IncidentOutline:
    id: int
    node: str
    state: str
    reason: str
    is_out: bool
    has_left: bool
    opened_at: float
    confirmed_at: float | None
    ended_at: float | None
    returned_at: float | None
    # When the node's previous incident ended.
    earlier_end: float | None
    attempts: list[AttemptOutline] = field(default_factory=list)
    signals: list[SignalOutline] = field(default_factory=list)
    # When each approval was asked for and answered.
    requests: Sequence[tuple[float, float]] = ()
    held_at: Sequence[float] = ()
    cancelled_at: float | None = None
    needed_a_person: bool = False


class IncidentHistory(Repository):
    def has_any(self) -> bool:
        return self.connection.scalar(select(incidents.c.id).limit(1)) is not None

    def outlines(self, since: datetime | None) -> list[IncidentOutline]:
        """The outlines of the incidents that may still have been unresolved at `since`; with None, of all."""
        columns = incidents.c
        is_unresolved = and_(
            columns.returned_at.is_(None),
            or_(columns.listens_to.is_not(None), columns.is_out, columns.state == State.CANCELLED),
        )
        chosen = [or_(is_unresolved, func.coalesce(columns.returned_at, columns.ended_at) >= since)] if since else []
        found = {it.id: it for it in self._incidents(chosen)}

        def parts(query: Select[*tuple[Any, ...]]) -> Any:
            owner = query.selected_columns[0]
            return self.connection.execute(
                query.where(owner.in_(select(columns.id).where(*chosen))) if chosen else query
            )

        for number, *row in parts(self._attempts()):
            found[number].attempts.append(_attempt_outline(*row))
        signal_fields = self._json_values(signals.c.body, "started_at", "fault", "xid")
        for number, is_related, body in parts(select(signals.c.incident_id, signals.c.is_related, signal_fields)):
            started_at, fault, xid = _load_json(body)
            found[number].signals.append(SignalOutline(is_related, _unix_time(started_at), fault, xid))
        requests = defaultdict(list)
        for number, asked, answered in parts(select(*approvals.c["incident_id", "requested_at", "answered_at"])):
            requests[number].append((asked.timestamp(), (answered or self.now).timestamp()))
        for number, spans in requests.items():
            found[number].requests = spans
        for number, action, at in parts(_human_involvement()):
            found[number].needed_a_person = True
            if action == State.HELD:
                found[number].held_at = (*found[number].held_at, at.timestamp())
            elif action == _CANCEL:
                found[number].cancelled_at = at.timestamp()
        by_hand = select(audit.c.incident).where(audit.c.action == "ran_by_hand")
        by_a_person = or_(columns.order.is_not(None), columns.id.in_(by_hand)), columns.confirmed_at.is_(None)
        planned = self.connection.scalars(select(columns.id).where(*by_a_person, *chosen))
        went_well = {it for it in planned if not _has_shown_a_problem(found[it])}
        return [it for it in found.values() if it.id not in went_well]

    def _incidents(self, chosen: Sequence[ColumnElement[bool]]) -> Iterator[IncidentOutline]:
        columns, other = incidents.c, incidents.alias().c
        before = select(func.coalesce(other.returned_at, other.ended_at)).where(
            other.node == columns.node, other.id < columns.id
        )
        query = select(
            *columns["id", "node", "state", "reason", "is_out"],
            columns.message.startswith(LEFT_THE_INVENTORY),
            *columns["opened_at", "confirmed_at", "ended_at", "returned_at"],
            before.order_by(other.id.desc()).limit(1).scalar_subquery(),
        )
        for row in self.connection.execute(query.where(*chosen).order_by(columns.id)):
            values: list[Any] = [*row[:6], *(moment and moment.timestamp() for moment in row[6:])]
            yield IncidentOutline(*values)

    def _attempts(self) -> Select[*tuple[Any, ...]]:
        columns = attempts.c
        return select(
            *columns["incident_id", "runbook", "reason", "started_at", "ended_at"],
            cast(columns.phases, Text),
            columns.grant["is_dry"].as_boolean(),
            self._json_values(columns.history, "began_at", "began_with"),
            self._json_values(columns.run, *_RUN_FIELDS),
        ).order_by(columns.id)

    def _json_values(self, column: Column[Any], *paths: str) -> ColumnElement[str]:
        """Selects the values at two or more paths of a JSON column as one list, so that it is parsed only once."""
        if self.connection.dialect.name == "sqlite":
            return func.json_extract(column, *(f"$.{path}".replace(".0", "[0]") for path in paths), type_=Text)
        # PostgreSQL stores a NUL or a lone surrogate in JSON, but then refuses to query that document.
        whole = rf"regexp_replace({column}::text, '\\u(0000|d[89a-f][0-9a-f]{{2}})', '\\u0020', 'g')::jsonb"
        values = ", ".join(f"whole #> '{{{path.replace('.', ',')}}}'" for path in paths)
        return literal_column(f"(SELECT jsonb_build_array({values})::text FROM (SELECT {whole} AS whole OFFSET 0) it)")


def _has_shown_a_problem(planned: IncidentOutline) -> bool:
    """Work on a node that is well is no incident, unless it was to take the node out, or its action has failed."""
    was_held = bool(planned.held_at) or planned.state == State.HELD
    return any(
        it.runbook in (Runbook.QUARANTINE, Runbook.RMA) or it.verdict == Verdict.FAULTY.value or (was_held and it.acted)
        for it in planned.attempts
    )


def _human_involvement() -> Select[*tuple[Any, ...]]:
    """Selects audit entries that involved a person. Only the audit trail records a `--yes`, or a hold that ended."""
    is_tripped = and_(audit.c.action == State.WAITING, audit.c.detail.startswith(f"{BlockReason.BREAKER_OPEN}:"))
    wanted = audit.c.incident.is_not(None), or_(audit.c.action.in_(_NEEDS_A_PERSON), is_tripped)
    return select(*audit.c["incident", "action", "at"]).where(*wanted)


def _attempt_outline(
    runbook: str,
    reason: str | None,
    started_at: datetime,
    ended_at: datetime | None,
    phases: str,
    is_dry: bool | None,
    history: str | None,
    run: str,
) -> AttemptOutline:
    began_at = _unix_time(_load_json(history)[0]) if history else None
    end = ended_at.timestamp() if ended_at else None
    return AttemptOutline(
        runbook, reason, started_at.timestamp(), end, _load_json(phases), bool(is_dry), began_at, *_load_json(run)
    )


def _load_json(text: str) -> Any:
    """Pydantic's parser is faster and shares repeated keys, but it refuses a lone surrogate."""
    try:
        return from_json(text)
    except ValueError:
        return json.loads(text)


def _unix_time(moment: str | None) -> float | None:
    return datetime.fromisoformat(moment).timestamp() if moment else None


class Imported(Repository):
    """Past incidents that `import` has read from files."""

    def all(self, node: str | None = None) -> dict[int, PastIncident]:
        """The imported incidents by id, in the order of their start times."""
        query = select(imported.c.id, *(imported.c[name] for name in _FIELDS)).order_by("started_at", "id")
        rows = self.connection.execute(query.where(imported.c.removed_by.is_(None), *filters(imported, node=node)))
        return {row[0]: PastIncident(*row[1:]) for row in rows}

    def store(
        self, new: Sequence[PastIncident], changed: Mapping[int, PastIncident], removed: Sequence[int] = ()
    ) -> None:
        """One import. A row that it changes or removes is kept, for `undo`."""
        number = self._last_import() + 1
        if changed or removed:
            by_id = update(imported).where(imported.c.id == bindparam("known")).values(removed_by=number)
            self.connection.execute(by_id, [{"known": it} for it in (*changed, *removed)])
        if added := [*new, *changed.values()]:
            self.connection.execute(insert(imported), [{**_columns(it), "added_by": number} for it in added])

    def undo(self) -> tuple[int, int]:
        """Takes back the last import. Gives how many rows it has removed and restored."""
        number = self._last_import()
        removed = self.connection.execute(delete(imported).where(imported.c.added_by == number))
        return removed.rowcount, self._update(imported, imported.c.removed_by == number, removed_by=None)

    def _last_import(self) -> int:
        numbers = self.connection.execute(select(func.max(imported.c.added_by), func.max(imported.c.removed_by))).one()
        return max(it or 0 for it in numbers)


def _columns(record: PastIncident) -> dict[str, object]:
    return {name: getattr(record, name) for name in _FIELDS}
