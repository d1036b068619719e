"""A job's verdict and its investigation, as the commands and the API give them."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_report import JobReport
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_verdict import Clue, JobVerdict

if TYPE_CHECKING:
    # It needs pydantic, which diagnosing saved files does without.
    from .investigation import Investigation

_TIMES = ("opened_at", "ended_at", "failed_at", "found_at", "requeued_at", "running_at")


def verdict(said: JobVerdict) -> dict[str, Any]:
    return said.to_dict() | {"evidence": list(map(_clue, said.evidence))}


def report(found: JobReport) -> dict[str, Any]:
    job = {"job": found.job.id, "owner": found.job.owner, "job_state": found.job.state, "job_nodes": found.nodes}
    more = {"confirmed": found.confirmed, "timeline": list(map(_clue, found.timeline)), "gaps": found.gaps}
    return verdict(found.verdict) | job | more


def investigation(it: Investigation) -> dict[str, Any]:
    own = {"id": it.id, "job": it.job, "stage": it.stage, "reason": it.reason, "message": it.message}
    own |= {name: _stamp(getattr(it, name)) for name in _TIMES}
    more = {"incidents": it.incidents, "tested": it.tested, "approval": it.approval, "approver": it.approver}
    return {**(report(it.report) if it.report else {"blame": None}), **own, **more}


def moment_of(clue: Clue) -> datetime | None:
    return None if clue.at is None else datetime.fromtimestamp(clue.at, UTC)


def _clue(clue: Clue) -> dict[str, Any]:
    return clue.to_dict() | {"at": _stamp(moment_of(clue))}


def _stamp(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="milliseconds") if moment else None
