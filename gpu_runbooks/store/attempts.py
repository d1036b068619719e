"""Attempts, their artifacts, and the repairs that each board has had."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, insert, null, select, update

from ansible_collections.gpu.runbooks.plugins.module_utils.base.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.base.process import ProcessId
from ansible_collections.gpu.runbooks.plugins.module_utils.evidence.snapshot import Snapshot
from ansible_collections.gpu.runbooks.plugins.module_utils.repair.run import Run

from ..engine.incident import Attempt, Grant, Incident
from ..telemetry.history import History
from .book import Book, build
from .tables import attempts, incidents, repairs, suspects

LIGHT_COLUMNS = [column for column in attempts.c if column.name not in ("snapshot", "snapshot_after", "output")]
_NO_ARTIFACTS = {"snapshot": null(), "snapshot_after": null(), "output": None}
_LATEST_READ = 10


class Attempts(Book):
    def start(self, incident: Incident, runbook: str, grant: Grant, owner: ProcessId) -> Attempt:
        attempt = Attempt(0, runbook, self.now, len(incident.signals), Run(runbook), grant)
        attempt.id = self._add(attempts, incident_id=incident.id, owner=owner.to_dict(), **_columns(attempt))
        return attempt

    def save(self, attempt: Attempt, **artifacts: Any) -> None:
        self._update(attempts.c.id == attempt.id, **_columns(attempt), **artifacts)

    def end(self, attempt: Attempt, reason: Reason, message: str, **artifacts: Any) -> None:
        attempt.reason, attempt.message, attempt.ended_at = reason, message, self.now
        self.save(attempt, **artifacts)
        self._forget_suspects(attempt)
        # An address alone is no board: every node has one there.
        if boards := {it.identity for it in attempt.run.suspects if it.identity != it.pci}:
            self.connection.execute(insert(suspects), [{"board": it, "attempt_id": attempt.id} for it in boards])
        cured = attempt.run.suspect_names if reason is Reason.REPAIRED else None
        if cured:
            rows = [{"board": board, "runbook": attempt.runbook, "at": attempt.started_at} for board in cured]
            self.connection.execute(insert(repairs), rows)

    def discard(self, attempt: Attempt) -> None:
        self._forget_suspects(attempt)
        self.connection.execute(attempts.delete().where(attempts.c.id == attempt.id))

    def move(self, attempt: Attempt, incident_id: int, signals_seen: int) -> None:
        self._update(attempts.c.id == attempt.id, incident_id=incident_id, signals_seen=signals_seen)

    def artifacts(self, attempt: Attempt) -> tuple[dict[str, Any] | None, str]:
        """The snapshot and the playbook's output, which are too large to carry everywhere."""
        query = select(attempts.c.snapshot, attempts.c.output).where(attempts.c.id == attempt.id)
        row = self.connection.execute(query).one()
        return row.snapshot, row.output or ""

    def snapshots(self, attempt: Attempt) -> tuple[Snapshot | None, Snapshot | None]:
        """The node at its start, and as its validation saw it."""
        query = select(attempts.c.snapshot, attempts.c.snapshot_after).where(attempts.c.id == attempt.id)
        before, after = self.connection.execute(query).one()
        return _snapshot_of(before), _snapshot_of(after)

    def latest_snapshot(self, node: str) -> Snapshot | None:
        query = select(attempts.c.snapshot_after, attempts.c.snapshot).join(incidents).where(incidents.c.node == node)
        rows = self.connection.execute(query.order_by(attempts.c.id.desc()).limit(_LATEST_READ)).all()
        return _snapshot_of(next((it for row in rows for it in row if it and it.get("gpus")), None))

    def drop_artifacts(self, attempt: Attempt) -> None:
        self._update(attempts.c.id == attempt.id, **_NO_ARTIFACTS)

    def drop_artifacts_before(self, moment: datetime) -> int:
        old = attempts.c.ended_at < moment, attempts.c.output.is_not(None)
        return self._update(*old, **_NO_ARTIFACTS)

    def repairs_of(self, boards: Sequence[str], since: float) -> list[str]:
        """The runbooks that have seemed to cure these boards, on any node."""
        recent = repairs.c.board.in_(boards), repairs.c.at > datetime.fromtimestamp(since, UTC)
        return list(self.connection.scalars(select(repairs.c.runbook).where(*recent).distinct()))

    def _forget_suspects(self, attempt: Attempt) -> None:
        self.connection.execute(suspects.delete().where(suspects.c.attempt_id == attempt.id))

    def _update(self, *conditions: ColumnElement[bool], **values: Any) -> int:
        return self.connection.execute(update(attempts).where(*conditions).values(**values)).rowcount


def attempt_of(row: Mapping[Any, Any]) -> Attempt:
    reason = row["reason"] and Reason(row["reason"])
    run, history = Run.from_dict(row["run"]), row["history"] and History.model_validate(row["history"])
    return build(Attempt, row, run=run, grant=Grant(**row["grant"] or {}), reason=reason, history=history)


def _snapshot_of(stored: Mapping[str, Any] | None) -> Snapshot | None:
    return Snapshot.from_dict(stored) if stored else None


def _columns(attempt: Attempt) -> dict[str, Any]:
    plain = {name: value for name, value in vars(attempt).items() if name != "id"}
    reason = attempt.reason.value if attempt.reason else None
    history = attempt.history.model_dump(mode="json") if attempt.history else None
    return plain | {"run": attempt.run.to_dict(), "grant": asdict(attempt.grant), "reason": reason, "history": history}
