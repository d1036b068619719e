"""Sees a fenced node's work gone. It is only moved where the site's policy or an approval says so."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from ..base import host
from ..base.outcome import Reason, Stop
from ..diagnosis.finding import RESTARTS
from .fence import Fence, listing
from .scheduler import Job, NodeState, Restart


@dataclass
class Drain:
    fence: Fence
    _moved: dict[str, Job] = field(default_factory=dict)
    _refusals: dict[str, str] = field(default_factory=dict)
    _started: float = field(default_factory=time.monotonic)

    def wait(self) -> bool:
        """Whether any work was moved."""
        run, policy, first = self.fence.run, self.fence.policy, self.fence.scheduler.read()
        if self.fence.check_mode:
            if all(step.phase != "drain" for step in run.steps):
                run.note("drain", self._preview(first))
            return False
        left = policy.drain_deadline - run.drained_for
        # Half of the lease at most, so that the rest of the run still has it.
        wait = min(left, policy.drain_wait, (run.expires_at - time.time()) / 2)
        work = self._push(first) and host.poll(
            lambda: self._push(self.fence.scheduler.read()), lambda it: not it, wait, longest_pause=max(1, wait / 60)
        )
        if self._moved:
            run.note("drain", f"restarted {listing(list(self._moved.values()))}")
        if work:
            raise self._still_there(work, is_late=wait >= left)
        waited_for = [job for job in self._work(first) if job.id not in self._moved]
        if waited_for:
            run.note("drain", f"waited {time.monotonic() - self._started:.0f} s for {listing(waited_for)}")
        elif all(step.phase != "drain" for step in run.steps):
            run.note("drain", "no work was running")
        return bool(self._moved)

    def _push(self, state: NodeState) -> list[Job]:
        """Moves what is due, and gives what is still to be waited for."""
        self.fence.own(state)
        policy, run = self.fence.policy, self.fence.run
        hung = [job for job in state.work if self._hangs(job)]
        # A hung process may never die; only the restart of the node will end it.
        run.ended_work += [job.key for job in hung if job.is_ending and job.key not in run.ended_work]
        hung = [job for job in self._work(state) if job in hung]
        if hung and not (policy.restart_hung_jobs or policy.drain_policy == "restart"):
            advice = "To restart it, run again with --yes, or with -e runbook_restart_hung_jobs=true."
            raise Stop(Reason.APPROVAL_NEEDED, f"{listing(hung)} hangs on a lost GPU, and will not end. {advice}")
        run.ended_work += [
            job.key for job in self._move(hung, Restart(may_cancel=policy.restart_hung_jobs or policy.cancel_jobs))
        ]
        if policy.drain_policy == "restart" and run.drained_for + time.monotonic() - self._started >= policy.patience:
            self._move([job for job in self._work(state) if job not in hung and not job.is_ending], policy.restart)
        return self._work(state)

    def _move(self, jobs: list[Job], how: Restart) -> list[Job]:
        due = [job for job in jobs if job.id and job.id not in self._moved]
        if not due:
            return []
        self.fence.require_lease()
        # Once, or a job that cannot be moved would have it made anew at each look.
        if not (self._moved or self._refusals) and self.fence.reserve():
            self.fence.own(self.fence.scheduler.read())
        refusals = self.fence.scheduler.restart(due, how)
        self._refusals.update(refusals)
        moved = [job for job in due if job.id not in refusals]
        self._moved.update({job.id: job for job in moved})
        return moved

    def _work(self, state: NodeState) -> list[Job]:
        # Nothing on a dead node can end, or say that it has.
        if self.fence.run.node_is_down and not state.responding:
            return []
        return [job for job in state.work if not (job.key and job.key in self.fence.run.ended_work)]

    def _hangs(self, job: Job) -> bool:
        run = self.fence.run
        return run.runbook in RESTARTS and run.has_lost_gpu and job.uses(run.hung_work, run.gpu_count)

    def _preview(self, state: NodeState) -> str:
        policy = self.fence.policy
        moved = [job for job in state.work if self._hangs(job) or policy.drain_policy == "restart"]
        plans = {"restart": moved, "wait for": [job for job in state.work if job not in moved]}
        return (
            "; ".join(f"would {verb} {listing(jobs)}" for verb, jobs in plans.items() if jobs) or "no work is running"
        )

    def _still_there(self, work: list[Job], is_late: bool) -> Stop:
        why = "".join(f" {job.label}: {self._refusals[job.id]}." for job in work[:5] if job.id in self._refusals)
        if not is_late:
            return Stop(Reason.JOBS_RUNNING, f"Waiting for {listing(work)}.{why} Run again later to go on.")
        late = f"Still running at the drain deadline of {self.fence.policy.drain_deadline:g} s"
        return Stop(
            Reason.DRAIN_DEADLINE, f"{late}: {listing(work)}.{why} It was not killed; run again when it has ended."
        )


def restart_one(fence: Fence, job_id: str) -> bool:
    """The named job, or else the only one that is stalled. It needs no fence: the node is sound."""
    run, state = fence.run, fence.scheduler.read()
    fence.require_same_machine(state)
    work = [job for job in state.work if job.id and not job.is_ending]
    stalled = [job for job in work if job.uses(run.hung_work, run.gpu_count) or not run.hung_work]
    jobs = [job for job in work if job.id == job_id] if job_id else stalled
    if not jobs:
        raise Stop(Reason.NO_FAULT, "No such job is running on the node, so nothing was changed.")
    if len(jobs) > 1:
        raise Stop(Reason.BAD_SETTING, f"It could be {listing(jobs)}. Name one with runbook_job.")
    run.jobs = jobs
    if not fence.check_mode:
        fence.require_lease()
        for why in fence.scheduler.restart(jobs, fence.policy.restart).values():
            raise Stop(Reason.JOB_NOT_RESTARTED, f"{jobs[0].label} was left running: {why}.")
    run.note("act", f"{'would restart' if fence.check_mode else 'restarted'} {jobs[0].label}")
    return True
