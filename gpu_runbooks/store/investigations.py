"""Investigations of jobs, and the claims that say which process works on one."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, or_, select

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_report import JobReport

from ..model.approval import ApprovalStatus
from ..model.investigation import Investigation, Stage
from .claims import Claim
from .incidents import NoSuchIncident
from .tables import MAX_ID, Repository, build, filters, investigations

_COLUMNS = investigations.c
# A report of a large job is long.
_WITHOUT_REPORT = select(*(it for it in _COLUMNS if it.name != "report"))
_NOT_SAVED = ("id", "claim", "claimed_until")


class Investigations(Repository):
    def open(self, job: str, user: str) -> Investigation:
        new = Investigation(0, job, self.now, user, wake_at=self.now)
        new.id = self._add(investigations, **_values(new))
        return new

    def get(self, number: int) -> Investigation:
        query = select(investigations).where(_COLUMNS.id == min(max(number, 0), MAX_ID))
        if row := self.connection.execute(query).mappings().first():
            return _investigation(row)
        raise NoSuchIncident(f"there is no investigation {number}")

    def latest_of(self, job: str) -> Investigation | None:
        query = select(_COLUMNS.id).where(_COLUMNS.job == job).order_by(_COLUMNS.id.desc()).limit(1)
        return self.get(number) if (number := self.connection.scalar(query)) else None

    def latest(self, count: int, before: int | None = None) -> list[Investigation]:
        """Oldest first."""
        query = select(investigations).where(*filters(investigations, before)).order_by(_COLUMNS.id.desc())
        return [_investigation(it) for it in self.connection.execute(query.limit(count)).mappings()][::-1]

    def since(self, moment: datetime | None, job: str | None = None) -> list[Investigation]:
        """Those opened since then, without their reports."""
        return self._listed(*([_COLUMNS.opened_at >= moment] if moment else []), *filters(investigations, job=job))

    def unfinished(self) -> list[Investigation]:
        """Without their reports."""
        return self._listed(_COLUMNS.wake_at.is_not(None))

    def slow_parts(self, incident_id: int, node: str, opened_at: datetime) -> str:
        """The node's slow parts, if a slow job's investigation has handed it to that incident."""
        recent = self._listed(_COLUMNS.found_at >= opened_at - timedelta(seconds=1), _COLUMNS.blame == "node")
        reports = [self.get(it.id).report for it in recent if it.incidents.get(node) == incident_id]
        return next((it.slow_parts.get(node, "") for it in reversed(reports) if it), "")

    def save(self, investigation: Investigation) -> None:
        self._update(investigations, _COLUMNS.id == investigation.id, **_values(investigation))

    def due(self, count: int) -> list[int]:
        query = select(_COLUMNS.id).where(_COLUMNS.wake_at <= self.now, self._is_free)
        return list(self.connection.scalars(query.order_by(_COLUMNS.wake_at).limit(count)))

    def take(self, number: int, claim: Claim) -> bool:
        """Claims the investigation, or renews the claim. False if another process holds it."""
        may_take = _COLUMNS.id == number, or_(self._is_free, _COLUMNS.claim == claim.token)
        until = self.now + timedelta(seconds=claim.seconds)
        return self._update(investigations, *may_take, claim=claim.token, claimed_until=until) > 0

    def release(self, number: int, claim: Claim) -> None:
        self._update(
            investigations, _COLUMNS.id == number, _COLUMNS.claim == claim.token, claim=None, claimed_until=None
        )

    def drop_reports_before(self, cutoff: datetime) -> None:
        """They hold lines of users' output."""
        self._update(investigations, _COLUMNS.ended_at < cutoff, _COLUMNS.blame.is_not(None), report=None, blame=None)

    @property
    def _is_free(self) -> ColumnElement[bool]:
        return or_(_COLUMNS.claim.is_(None), _COLUMNS.claimed_until < self.now)

    def _listed(self, *conditions: ColumnElement[bool]) -> list[Investigation]:
        rows = self.connection.execute(_WITHOUT_REPORT.where(*conditions).order_by(_COLUMNS.id)).mappings()
        return list(map(_investigation, rows))


def _values(it: Investigation) -> dict[str, Any]:
    values = {name: value for name, value in vars(it).items() if name not in _NOT_SAVED}
    return values | {"report": it.report and it.report.to_dict(), "blame": it.report and it.report.verdict.blame.value}


def _investigation(row: Mapping[Any, Any]) -> Investigation:
    report, approval = row.get("report"), row["approval"]
    converted = {"report": report and JobReport.from_dict(report), "approval": approval and ApprovalStatus(approval)}
    return build(Investigation, row, stage=Stage(row["stage"]), **converted)
