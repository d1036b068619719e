"""Requeues or ends jobs, one at a time, and records what became of each."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Sequence

from ..base import host
from ..base.outcome import Reason, Stop
from .fence import Fence
from .scheduler import Fate, Job, NodeState


def fate_if_moved(job: Job, *, may_end: bool) -> Fate:
    if not job.id or job.why_pinned or (job.why_lost and not may_end):
        return Fate.WAIT
    return Fate.END if job.why_lost else Fate.REQUEUE


def why_left(job: Job) -> str:
    """Why a job is not moved where the policy would move it."""
    return job.why_pinned or (job.why_lost and f"{job.why_lost}, and runbook_cancel_jobs is off")


@dataclass
class Mover:
    """Works on the run's own jobs, so that the next task knows which were signalled or moved."""

    fence: Fence
    phase: str
    # By job id.
    refusals: dict[str, str] = field(default_factory=dict)
    changed: bool = False

    def require_approval(self, jobs: Sequence[Job]) -> None:
        approved = self.fence.policy.approved_jobs
        unnamed = [job.plan for job in jobs if approved is not None and job.plan_id not in approved.split()]
        if unnamed:
            raise Stop(Reason.APPROVAL_NEEDED, f"The approval did not say that {'; '.join(unnamed)}.")

    def checkpoint(self, jobs: Sequence[Job]) -> bool:
        """Signals those that are to be requeued, and waits out their grace. Whether any was signalled."""
        policy, scheduler = self.fence.policy, self.fence.scheduler
        due = [job for job in jobs if policy.checkpoint_signal and job.fate is Fate.REQUEUE and not job.is_signalled]
        for job in due:
            job.is_signalled = scheduler.checkpoint(job, policy.checkpoint_signal)
        signalled = [job for job in due if job.is_signalled]
        for job in signalled:
            self._note(f"sent {policy.checkpoint_signal} to {job.label}")
        if signalled:
            host.poll(self._requeue_any_ended, bool, policy.checkpoint_grace, longest_pause=2)
        return bool(signalled)

    def requeue_ended(self, state: NodeState) -> None:
        """A job that our signal has ended would be lost, so this is done even after a pause, a kill or an undrain."""
        for job in self._signalled:
            if not any(job.is_same(it) and not it.is_ending for it in state.work):
                self.move(job)

    def move(self, job: Job) -> None:
        refusal = self.fence.scheduler.move(job)
        if refusal:
            self.refusals[job.id] = refusal
            return
        job.is_moved = True
        self._note(f"ended {job.label} for good, since {job.why_lost}" if job.why_lost else f"requeued {job.label}")

    def start_round(self) -> None:
        self.fence.run.drain_started_at = self.fence.run.drain_started_at or time.time()

    @property
    def _signalled(self) -> list[Job]:
        return [job for job in self.fence.run.jobs if job.is_signalled and not job.is_moved]

    def _requeue_any_ended(self) -> bool:
        """Whether none is left. A scheduler that is away for a moment must not end the watch."""
        try:
            self.requeue_ended(self.fence.scheduler.read())
        except Stop as stop:
            if stop.reason is not Reason.SCHEDULER_UNAVAILABLE:
                raise
        return not self._signalled

    def _note(self, summary: str) -> None:
        self.changed = True
        self.fence.run.note(self.phase, summary)
