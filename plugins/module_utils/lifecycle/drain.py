"""Waits for a fenced node's jobs. One is requeued or ended only where the site's policy or an approval says so."""

from __future__ import annotations

import contextlib
import json
import os
import time
from dataclasses import dataclass, field, replace
from functools import partial
from operator import not_
from pathlib import Path
from typing import Callable, Sequence

from ..base import host
from ..model.job import Fate, Job
from ..model.outcome import Reason, Stop
from ..model.runbooks import RESTARTS
from ..schedulers.scheduler import NodeState
from .fence import Fence, describe_jobs

# A move that was refused is tried about this often in one run.
_ROUNDS = 10
# Slurm's default MinJobAge: for this many seconds a job that has ended can still be requeued.
_KEPT_BY_SLURM = 300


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
        if due:
            self._save_signalled([*self._signalled, *due])
        for job in due:
            job.is_signalled = scheduler.checkpoint(job, policy.checkpoint_signal)
        signalled = [job for job in due if job.is_signalled]
        for job in signalled:
            self._note(f"sent {policy.checkpoint_signal} to {job.label}")
        if signalled:
            host.poll(self._requeue_any_ended, bool, policy.checkpoint_grace, longest_pause=2)
        # A job that is still running has outlasted its grace. If it ends later, our signal is not the cause.
        if due:
            self._forget_signalled()
        return bool(signalled)

    def recover(self) -> None:
        """Takes over from a task that was killed during a checkpoint grace, and requeues what its signal has ended."""
        if self.fence.check_mode or not (saved := host.read(self._signalled_file)):
            return
        record = json.loads(saved)
        jobs = [replace(Job.from_dict(it), is_signalled=True) for it in record["jobs"]]
        if time.time() < record["until"]:
            host.poll(partial(self._requeue_ended_of, jobs), not_, record["grace_ends"] - time.time(), longest_pause=2)
        self._forget_signalled()

    def _requeue_ended_of(self, jobs: Sequence[Job]) -> list[Job]:
        """Gives those that are not requeued yet."""
        self._requeue_ended(self.fence.scheduler.read(), [job for job in jobs if not job.is_moved])
        return [job for job in jobs if not job.is_moved]

    def _save_signalled(self, jobs: Sequence[Job]) -> None:
        grace_ends = time.time() + self.fence.policy.checkpoint_grace
        record = {"jobs": [it.to_dict() for it in jobs], "grace_ends": grace_ends, "until": grace_ends + _KEPT_BY_SLURM}
        # A home folder that cannot be written must not cost the job its checkpoint.
        with contextlib.suppress(OSError):
            host.write_durably(self._signalled_file, json.dumps(record))

    def _forget_signalled(self) -> None:
        with contextlib.suppress(OSError):
            self._signalled_file.unlink()

    @property
    def _signalled_file(self) -> Path:
        """On the scheduler's host, since the fence may be lifted and the node's ledger is out of reach."""
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111 (it never raises)
        return host.path(f"{state}/gpu-runbooks-signalled/{self.fence.node}.json")

    def requeue_ended(self, state: NodeState) -> None:
        """A job that our signal has ended would be lost, so this is done even after a pause, a kill or an undrain."""
        self._requeue_ended(state, self._signalled)

    def _requeue_ended(self, state: NodeState, jobs: Sequence[Job]) -> None:
        for job in jobs:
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


class Drain:
    def __init__(self, fence: Fence) -> None:
        self._fence, self._run, self._policy = fence, fence.run, fence.policy
        self._mover = Mover(fence, "drain")

    def plan(self) -> None:
        """Gives each of the run's jobs its fate, for a request to show."""
        for job in self._run.jobs:
            if not (job.is_signalled or job.is_moved):
                job.fate = self._fate(job)

    def advance(self) -> bool:
        """One round: moves what is due now, and then only waits. Whether it signalled or moved a job."""
        run, state = self._run, self._fence.scheduler.read()
        if self._fence.check_mode:
            self._track(state)
            self._note_once(self._preview)
            return False
        self._mover.start_round()
        self._mover.requeue_ended(state)
        work = self._work(state)
        due = self._due(work)
        if due and self._move(due):
            return True
        if due:
            work = self._wait(min(self._time_left, max(self._allowed / _ROUNDS, 1)), lambda work: not work)
        elif work:
            work = self._wait(self._time_left, lambda work: not work or bool(self._due(work)))
        if not work:
            self._finish()
            run.drain_started_at = 0
        elif self._time_left <= 0:
            raise self._still_there(work)
        return self._mover.changed

    def require_empty(self) -> None:
        """For the last look before an act. It moves nothing: the next run's drain does."""
        if not self._fence.check_mode and (work := self._wait(self._allowed, lambda work: not work)):
            raise self._still_there(work)

    def _move(self, due: list[Job]) -> bool:
        """True if jobs have only been signalled. The next round requeues them, if the run still wants to."""
        hung = [job for job in due if self._hangs(job)]
        self._require_approval_for_hung(hung)
        self._mover.require_approval(due)
        if self._fence.reserve():
            self._fence.require_owned(self._fence.scheduler.read())
        for job in hung:
            self._mover.move(job)
        # A hung process may never die; only the restart of the node will end it.
        self._run.ended_work += [key for job in hung if job.is_moved for key in job.keys]
        others = [job for job in due if job not in hung]
        if self._mover.checkpoint(others):
            return True
        for job in others:
            self._mover.move(job)
        return False

    def _require_approval_for_hung(self, hung: list[Job]) -> None:
        policy = self._policy
        by_policy = policy.drain_policy == "restart"
        refused = [job for job in hung if not (by_policy and (job.fate is Fate.REQUEUE or policy.cancel_jobs))]
        if refused and not policy.restart_hung_jobs:
            plans = "; ".join(job.plan for job in refused)
            advice = f"With --yes, or -e runbook_restart_hung_jobs=true, {plans}."
            raise Stop(
                Reason.APPROVAL_NEEDED, f"{describe_jobs(refused)} hangs on a lost GPU, and will not end. {advice}"
            )

    def _wait(self, seconds: float, is_over: Callable[[list[Job]], bool]) -> list[Job]:
        pause = max(1, self._allowed / 60)
        return host.poll(lambda: self._work(self._fence.scheduler.read()), is_over, seconds, longest_pause=pause)

    def _work(self, state: NodeState) -> list[Job]:
        """What is still to be waited for, as the run's own jobs."""
        run = self._run
        self._fence.require_owned(state)
        work = self._track(state)
        if run.node_is_down:
            # Nothing on a dead node can end, or say that it has.
            return work if state.is_heard else []
        ending = [key for job in work if job.is_ending and self._hangs(job) for key in job.keys]
        run.ended_work += [key for key in ending if key not in run.ended_work]
        return [job for job in work if not job.is_among(run.ended_work)]

    def _track(self, state: NodeState) -> list[Job]:
        jobs, tracked = self._run.jobs, []
        for job in state.work:
            known = next((it for it in jobs if it.is_same(job)), None)
            if known and (known.is_signalled or known.is_moved):
                known.is_ending, job = job.is_ending, known
            elif known:
                jobs[jobs.index(known)] = job
            else:
                jobs.append(job)
            tracked.append(job)
        self.plan()
        return tracked

    def _fate(self, job: Job) -> Fate:
        if job.is_ending:
            return Fate.WAIT
        if self._run.node_is_down:
            # We move none. The scheduler requeues what it can of a node that has restarted.
            return Fate.END if job.why_lost else Fate.REQUEUE
        if self._hangs(job):
            return fate_if_moved(job, may_end=True)
        is_moved = self._policy.drain_policy == "restart"
        return fate_if_moved(job, may_end=self._policy.cancel_jobs) if is_moved else Fate.WAIT

    def _hangs(self, job: Job) -> bool:
        run = self._run
        return run.runbook in RESTARTS and run.has_lost_gpu and job.uses(run.hung_work, run.gpu_count)

    def _due(self, work: list[Job]) -> list[Job]:
        is_out_of_patience = self._run.drained_for + self._waited >= self._policy.patience
        movable = [job for job in work if job.fate is not Fate.WAIT and not job.is_moved]
        return [job for job in movable if not self._run.node_is_down and (is_out_of_patience or self._hangs(job))]

    @property
    def _waited(self) -> float:
        started = self._run.drain_started_at
        return time.time() - started if started else 0

    @property
    def _until_deadline(self) -> float:
        return self._policy.drain_deadline - self._run.drained_for

    @property
    def _allowed(self) -> float:
        """Seconds that this run waits. Half of the lease at most, so that the rest of the run still has it."""
        half_of_lease = (self._run.expires_at - time.time() + self._waited) / 2
        return min(self._until_deadline, self._policy.drain_wait, half_of_lease)

    @property
    def _time_left(self) -> float:
        grace = self._policy.checkpoint_grace if any(job.is_signalled for job in self._run.jobs) else 0
        return self._allowed + grace - self._waited

    @property
    def _preview(self) -> str:
        jobs = self._run.jobs
        return f"would see to it that {'; '.join(job.plan for job in jobs)}" if jobs else "no work is running"

    def _finish(self) -> None:
        left_alone = [job for job in self._run.jobs if not job.is_moved]
        if left_alone and self._run.node_is_down:
            self._run.note("drain", "with the dead node, " + "; ".join(job.plan for job in left_alone))
        elif left_alone:
            self._run.note("drain", f"waited {self._waited:.0f} s for {', '.join(job.label for job in left_alone)}")
        self._note_once("no work was running")

    def _note_once(self, summary: str) -> None:
        if all(step.phase != "drain" for step in self._run.steps):
            self._run.note("drain", summary)

    def _still_there(self, work: list[Job]) -> Stop:
        refusals = dict(self._mover.refusals)
        if self._policy.drain_policy == "restart":
            refusals.update((job.id, why_left(job)) for job in work if job.fate is Fate.WAIT)
        why = "".join(f" {job.label}: {refusals[job.id]}." for job in work[:5] if refusals.get(job.id))
        if self._allowed < self._until_deadline:
            return Stop(Reason.JOBS_RUNNING, f"Waiting for {describe_jobs(work)}.{why} Run again later to go on.")
        late = f"Still running at the drain deadline of {self._policy.drain_deadline:g} s"
        return Stop(
            Reason.DRAIN_DEADLINE,
            f"{late}: {describe_jobs(work)}.{why} It was not killed; run again when it has ended.",
        )
