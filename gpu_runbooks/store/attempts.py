"""An incident's attempts in the database, with their snapshots and output."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Text, cast, insert, null, or_, select, update

from ansible_collections.gpu.runbooks.plugins.module_utils.base.probe import ProcessId
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Gpu, Snapshot

from ..model.attempt import Attempt, Grant
from ..model.incident import Incident
from ..model.signal import Runbook
from ..model.telemetry import History
from .tables import ROW, Repository, attempts, build, incidents, repairs, reported_runs, suspects

LIGHT_COLUMNS = [column for column in attempts.c if column.name not in ("snapshot", "snapshot_after", "output")]
_NO_ARTIFACTS = {"snapshot": null(), "snapshot_after": null(), "output": None}
_INSPECTIONS_COMPARED = 200
_ATTEMPTS_SEARCHED, _SNAPSHOTS_SEARCHED = 10, 50


class Attempts(Repository):
    _SAVE = update(attempts).where(attempts.c.id == ROW)

    def start(self, incident: Incident, runbook: str, grant: Grant, owner: ProcessId) -> Attempt:
        attempt = Attempt(0, runbook, self.now, len(incident.signals), Run(runbook), grant)
        attempt.id = self._add(attempts, incident_id=incident.id, owner=owner.to_dict(), **_attempt_columns(attempt))
        return attempt

    def add_ended(self, incident_id: int, attempt: Attempt, snapshot: Snapshot | None) -> None:
        """For a playbook that ran outside the incident's own steps."""
        attempt.id = self._add(attempts, incident_id=incident_id, owner={}, **_attempt_columns(attempt))
        self._store_result(attempt, output="", **({"snapshot": snapshot.to_dict()} if snapshot else {}))

    def is_new_report(self, run_id: str) -> bool:
        """Records the run's id. True only the first time."""
        is_known = self.connection.scalar(select(reported_runs.c.id).filter_by(id=run_id))
        return not is_known and bool(self.connection.execute(insert(reported_runs).values(id=run_id)))

    def save(self, attempt: Attempt, **artifacts: Any) -> None:
        self.connection.execute(self._SAVE, {"row": attempt.id, **_attempt_columns(attempt), **artifacts})

    def end(self, attempt: Attempt, reason: Reason, message: str, **artifacts: Any) -> None:
        attempt.reason, attempt.message, attempt.ended_at = reason, message, self.now
        self._store_result(attempt, **artifacts)

    def _store_result(self, attempt: Attempt, **artifacts: Any) -> None:
        self.save(attempt, **artifacts)
        self._delete_suspects(attempt)
        if boards := attempt.suspect_boards:
            self.connection.execute(insert(suspects), [{"board": it, "attempt_id": attempt.id} for it in boards])
        run, runbook, reason = attempt.run, attempt.runbook, attempt.reason
        done = run.suspect_names if reason is Reason.REPAIRED else None
        # An autoscaler may remove the node, and with it the fence that names the boards, after the run has ended.
        may_be_gone = reason in (Reason.REPAIRED, Reason.PROVIDER_FAILED, Reason.INTERRUPTED)
        if run.returned_boards and (run.has_cut_power or may_be_gone):
            done, runbook = run.returned_boards, Runbook.REPLACE_NODE
        if done:
            rows = [{"board": board, "runbook": runbook, "at": attempt.started_at} for board in done]
            self.connection.execute(insert(repairs), rows)

    def discard(self, attempt: Attempt) -> None:
        self._delete_suspects(attempt)
        self.connection.execute(attempts.delete().where(attempts.c.id == attempt.id))

    def move(self, attempt: Attempt, incident_id: int, signals_seen: int) -> None:
        self._update(attempts, attempts.c.id == attempt.id, incident_id=incident_id, signals_seen=signals_seen)

    def artifacts(self, attempt: Attempt) -> tuple[dict[str, Any] | None, str]:
        """The attempt's snapshot and playbook output, which are too large to load with every incident."""
        query = select(attempts.c.snapshot, attempts.c.output).where(attempts.c.id == attempt.id)
        row = self.connection.execute(query).one()
        return row.snapshot, row.output or ""

    def snapshots(self, attempt: Attempt) -> tuple[Snapshot | None, Snapshot | None]:
        """The snapshots from the start of the attempt and from its validation."""
        query = select(attempts.c.snapshot, attempts.c.snapshot_after).where(attempts.c.id == attempt.id)
        before, after = self.connection.execute(query).one()
        return _snapshot_of(before), _snapshot_of(after)

    def latest_snapshot(self, node: str) -> Snapshot | None:
        query = select(attempts.c.snapshot_after, attempts.c.snapshot).join(incidents).where(incidents.c.node == node)
        rows = self.connection.execute(query.order_by(attempts.c.id.desc()).limit(_ATTEMPTS_SEARCHED)).all()
        return _snapshot_of(next((it for row in rows for it in row if it and it.get("gpus")), None))

    def find_gpus(self, part: str) -> list[tuple[str, Gpu]]:
        """The GPUs whose serial or UUID has this in it, with their nodes, from the latest snapshots; newest first."""
        columns = attempts.c.snapshot_after, attempts.c.snapshot
        has_it = or_(*(cast(it, Text).icontains(part, autoescape=True) for it in columns))
        query = select(incidents.c.node, *columns).join(incidents).where(has_it).order_by(attempts.c.id.desc())
        return [
            (node, gpu)
            for node, *snapshots in self.connection.execute(query.limit(_SNAPSHOTS_SEARCHED))
            for gpu in (Gpu.from_dict(gpu) for it in snapshots if it for gpu in it.get("gpus", ()))
            if part.lower() in f"{gpu.serial or ''} {gpu.uuid or ''}".lower()
        ]

    def gpu_counts(self, model: str) -> dict[str, int]:
        """How many GPUs each node with this model should have, by the most recent inspections."""
        name, count = attempts.c.snapshot[("gpus", 0, "name")].as_string(), attempts.c.run["gpu_count"].as_integer()
        recent = select(attempts.c.id).where(attempts.c.runbook == Runbook.INVESTIGATE).order_by(attempts.c.id.desc())
        conditions = attempts.c.id.in_(recent.limit(_INSPECTIONS_COMPARED)), name == model
        query = select(incidents.c.node, count).select_from(attempts.join(incidents)).where(*conditions)
        return dict(self.connection.execute(query.order_by(attempts.c.id)).all())

    def drop_artifacts(self, attempt: Attempt) -> None:
        self._update(attempts, attempts.c.id == attempt.id, **_NO_ARTIFACTS)

    def drop_artifacts_before(self, moment: datetime) -> int:
        old = attempts.c.ended_at < moment, attempts.c.output.is_not(None)
        return self._update(attempts, *old, **_NO_ARTIFACTS)

    def repairs_of(self, boards: Collection[str], since: float) -> list[str]:
        """The runbooks that have repaired these GPUs since that time and passed validation, on any node."""
        recent = repairs.c.board.in_(boards), repairs.c.at > datetime.fromtimestamp(since, UTC)
        return list(self.connection.scalars(select(repairs.c.runbook).where(*recent).distinct()))

    def returned_boards(self, since: datetime) -> list[str]:
        recent = repairs.c.runbook == Runbook.REPLACE_NODE, repairs.c.at > since
        return sorted(self.connection.scalars(select(repairs.c.board).where(*recent).distinct()))

    def recent_repairs(self, node: str, since: float) -> list[Attempt]:
        """The node's repair attempts since that time, whichever incident they belong to."""
        is_recent = attempts.c.started_at > datetime.fromtimestamp(since, UTC)
        conditions = incidents.c.node == node, attempts.c.runbook != Runbook.INVESTIGATE, is_recent
        rows = self.connection.execute(select(*LIGHT_COLUMNS).join(incidents).where(*conditions))
        return [attempt_of(row) for row in rows.mappings()]

    def _delete_suspects(self, attempt: Attempt) -> None:
        self.connection.execute(suspects.delete().where(suspects.c.attempt_id == attempt.id))


def attempt_of(row: Mapping[Any, Any]) -> Attempt:
    reason = row["reason"] and Reason(row["reason"])
    run, history = Run.from_dict(row["run"]), row["history"] and History.model_validate(row["history"])
    return build(Attempt, row, run=run, grant=Grant(**row["grant"] or {}), reason=reason, history=history)


def _attempt_columns(attempt: Attempt) -> dict[str, Any]:
    plain = {name: value for name, value in vars(attempt).items() if name != "id"}
    reason = attempt.reason.value if attempt.reason else None
    history = attempt.history.model_dump(mode="json") if attempt.history else None
    return plain | {"run": attempt.run.to_dict(), "grant": asdict(attempt.grant), "reason": reason, "history": history}


def _snapshot_of(stored: Mapping[str, Any] | None) -> Snapshot | None:
    return Snapshot.from_dict(stored) if stored else None
