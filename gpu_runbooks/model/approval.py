"""A request for a person's approval, and what a plan covers."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum, auto

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Fate, Job
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run

from .signal import Runbook

_EVIDENCE_SHOWN = 20


class ApprovalStatus(StrEnum):
    PENDING = auto()
    GRANTED = auto()
    REJECTED = auto()
    EXPIRED = auto()
    # The incident has ended or moved on.
    WITHDRAWN = auto()


@dataclass
class Approval:
    id: int
    # The runbooks that it covers, in the order in which they would run.
    plan: list[str]
    evidence: list[str]
    requested_at: datetime
    # Of the request while it is pending, and of the leave once it is granted.
    expires_at: datetime
    status: ApprovalStatus = ApprovalStatus.PENDING
    answered_at: datetime | None = None
    approver: str | None = None
    comment: str = ""
    # How many of the incident's signals had arrived when it was answered.
    signals_seen: int = 0
    # The work on the node, and what the plan does with each.
    jobs: list[Job] = field(default_factory=list)

    def is_valid_at(self, now: datetime) -> bool:
        return self.status is ApprovalStatus.GRANTED and self.expires_at > now

    def covers(self, run: Run) -> bool:
        """It names every runbook that the run needs, and every job that the run would requeue or end."""
        return self.plan == plan_for(run) and disrupted_job_ids(run.jobs) <= disrupted_job_ids(self.jobs)

    @property
    def runbooks(self) -> str:
        """A power cycle after a reboot is only for when that fails. A job that is ended for good is not restarted."""
        is_fallback = Runbook.DRAIN_AND_REBOOT in self.plan
        said: dict[str, str] = {Runbook.POWER_CYCLE: "power_cycle if need be"} if is_fallback else {}
        if any(job.fate is Fate.END for job in self.jobs):
            said[Runbook.RESTART_JOB] = "end work for good"
        return ", ".join(said.get(it, it) for it in self.plan)

    @property
    def summary(self) -> str:
        return "; ".join([self.runbooks, *(job.plan for job in self.jobs)])


def disrupted_job_ids(jobs: list[Job]) -> set[str]:
    return {job.plan_id for job in jobs if job.fate is not Fate.WAIT and not job.is_moved}


def plan_for(run: Run) -> list[str]:
    """All that one approval should cover, so that nobody is woken twice for one node."""
    restarts = [Runbook.DRAIN_AND_REBOOT, Runbook.POWER_CYCLE]
    if run.runbook not in restarts:
        return [run.runbook]
    hung_jobs = [Runbook.RESTART_JOB] if run.has_lost_gpu and run.jobs else []
    return [*hung_jobs, *restarts[restarts.index(Runbook(run.runbook)) :]]


def evidence_of(run: Run) -> list[str]:
    findings = run.diagnosis.findings if run.diagnosis else []
    lines = [
        *["the node does not answer"] * run.node_is_down,
        *run.liveness,
        *(finding.message for finding in findings[:_EVIDENCE_SHOWN]),
        *(line for finding in findings[:1] for line in finding.evidence[:_EVIDENCE_SHOWN]),
        *(f"{name} has failed already" for name in run.failed),
        *(f"{name} seemed to work a short while ago" for name in run.on_probation),
    ]
    return list(dict.fromkeys(lines))
