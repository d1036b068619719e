"""What the runner's looks had found by a given time, read without loading the incidents."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, Text, and_, case, cast, func, or_, select

from ansible_collections.gpu.runbooks.plugins.module_utils.base.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.finding import Diagnosis, Verdict

from ..engine.incident import State
from ..history.records import Record
from ..intake.signal import Runbook
from ..telemetry.history import History
from .book import Book
from .tables import attempts, incidents


@dataclass(frozen=True)
class Look:
    node: str
    at: datetime
    diagnosis: Diagnosis
    history: History | None


class Faults(Book):
    def known_at(self, at: datetime) -> list[Record]:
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
        return [Record(*row) for row in self.connection.execute(query)]

    def latest_looks(self, since: datetime, at: datetime) -> list[Look]:
        """Each node's last one that gave a diagnosis between those times."""
        answered = *_looks_ended_by(at), attempts.c.ended_at > since, attempts.c.reason == Reason.DIAGNOSED.value
        latest = select(func.max(attempts.c.id)).join(incidents).where(*answered).group_by(incidents.c.node)
        columns = select(incidents.c.node, attempts.c.ended_at, attempts.c.run, attempts.c.history)
        query = columns.join_from(attempts, incidents).where(attempts.c.id.in_(latest.correlate(None)))
        return [
            Look(node, ended_at, Diagnosis.from_dict(run["diagnosis"]), history and History.model_validate(history))
            for node, ended_at, run, history in self.connection.execute(query.order_by(attempts.c.id))
            if run.get("diagnosis")
        ]


def _looks_ended_by(at: datetime) -> tuple[ColumnElement[bool], ...]:
    return attempts.c.runbook == Runbook.INVESTIGATE, attempts.c.ended_at <= at
