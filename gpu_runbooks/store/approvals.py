"""Requests for approval, and their answers."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from sqlalchemy import update

from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.scheduler import Job

from ..engine.approval import Answer, Approval
from .book import Book, build
from .tables import approvals


class Approvals(Book):
    def request(
        self, incident_id: int, plan: list[str], jobs: list[Job], evidence: list[str], seconds: float
    ) -> Approval:
        approval = Approval(0, plan, evidence, self.now, self.now + timedelta(seconds=seconds), jobs=jobs)
        approval.id = self._add(approvals, incident_id=incident_id, **_columns(approval))
        return approval

    def answer(self, approval: Approval, status: Answer) -> None:
        """Stores whatever else the caller has changed in it, too."""
        approval.status, approval.answered_at = status, self.now
        self.connection.execute(update(approvals).where(approvals.c.id == approval.id).values(**_columns(approval)))

    def use_up(self, incident_id: int) -> None:
        """Leave is for the repair that was shown, and not for whatever happens to the node afterwards."""
        standing = approvals.c.status == Answer.GRANTED, approvals.c.expires_at > self.now
        ended = update(approvals).where(approvals.c.incident_id == incident_id, *standing)
        self.connection.execute(ended.values(expires_at=self.now))


def approval_of(row: Mapping[Any, Any]) -> Approval:
    return build(Approval, row, status=Answer(row["status"]), jobs=list(map(Job.from_dict, row["jobs"] or ())))


def _columns(approval: Approval) -> dict[str, Any]:
    plain = {name: value for name, value in vars(approval).items() if name != "id"}
    return plain | {"jobs": [job.to_dict() for job in approval.jobs]}
