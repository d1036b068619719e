"""A request for a person's approval, with the runbooks and jobs that it covers."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum, auto

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Fate, Job
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from ansible_collections.gpu.runbooks.plugins.module_utils.model.runbooks import RESTARTS

from .signal import Runbook

_EVIDENCE_SHOWN = 20


class ApprovalStatus(StrEnum):
    PENDING = auto()
    GRANTED = auto()
    REJECTED = auto()
    EXPIRED = auto()
    # The incident ended, or needed something else, before anyone answered.
    WITHDRAWN = auto()


@dataclass
class Approval:
    id: int
    # The runbooks to approve, in the order in which they would run.
    plan: list[str]
    evidence: list[str]
    requested_at: datetime
    # The deadline for an answer while pending; the end of the approval once granted.
    expires_at: datetime
    status: ApprovalStatus = ApprovalStatus.PENDING
    answered_at: datetime | None = None
    approver: str | None = None
    comment: str = ""
    # How many signals the incident had when the request was answered.
    signals_seen: int = 0
    # The jobs on the node, each with what the plan does to it.
    jobs: list[Job] = field(default_factory=list)

    def is_valid_at(self, now: datetime) -> bool:
        return self.status is ApprovalStatus.GRANTED and self.expires_at > now

    def covers(self, run: Run) -> bool:
        """Whether the approval names every runbook that the run needs, and every job that it would requeue or end."""
        return self.plan == plan_for(run) and disrupted_job_ids(run.jobs) <= disrupted_job_ids(self.jobs)

    @property
    def runbooks(self) -> str:
        """The plan as an approver reads it. It marks a fallback power cycle, and jobs that would not be restarted."""
        is_fallback = Runbook.DRAIN_AND_REBOOT in self.plan
        labels: dict[str, str] = {Runbook.POWER_CYCLE: "power_cycle if need be"} if is_fallback else {}
        labels[Runbook.REPLACE_NODE] = "replace_node (the node's local disks are lost)"
        if any(job.fate is Fate.END for job in self.jobs):
            labels[Runbook.RESTART_JOB] = "end work for good"
        return ", ".join(labels.get(it, it) for it in self.plan)

    @property
    def summary(self) -> str:
        return "; ".join([self.runbooks, *(job.plan for job in self.jobs)])


def disrupted_job_ids(jobs: list[Job]) -> set[str]:
    """The plan ids of the jobs that are still to be requeued or ended."""
    return {job.plan_id for job in jobs if job.fate is not Fate.WAIT and not job.is_moved}


def plan_for(run: Run) -> list[str]:
    """Every runbook that one approval should cover, so that nobody is paged twice for one node."""
    if run.runbook not in (*RESTARTS, Runbook.MAINTAIN):
        return [run.runbook]
    hung_jobs = [Runbook.RESTART_JOB] if run.has_lost_gpu and run.jobs else []
    # A guest's next rung loses its disks, so that gets a request of its own.
    fallback = [Runbook.POWER_CYCLE] if run.runbook == Runbook.DRAIN_AND_REBOOT and not run.is_guest else []
    return [*hung_jobs, run.runbook, *fallback]


def evidence_of(run: Run) -> list[str]:
    findings = run.diagnosis.findings if run.diagnosis else []
    lines = [
        *["the node does not answer"] * run.node_is_down,
        *run.liveness,
        *([run.domain.cost] if run.domain else []),
        *(finding.message for finding in findings[:_EVIDENCE_SHOWN]),
        *(line for finding in findings[:1] for line in finding.evidence[:_EVIDENCE_SHOWN]),
        *(f"{name} has failed already" for name in run.failed),
        *(f"{name} seemed to work a short while ago" for name in run.on_probation),
    ]
    return list(dict.fromkeys(lines))
