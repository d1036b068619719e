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
from typing import Callable, List, Sequence

from ..base import host
from ..base.records import Record
from ..model.job import Fate, Job
from ..model.outcome import Reason, Stop
from ..model.runbooks import RESTARTS
from ..schedulers.scheduler import NodeState
from ..schedulers.slurm import Slurm
from .fence import Fence, describe_jobs

# A refused requeue or eviction is retried about this many times in one run.
_MOVE_TRIES = 10
# Slurm's default MinJobAge: for this many seconds a job that has ended can still be requeued.
_SLURM_MIN_JOB_AGE = 300
# For this many more grace periods, a signalled job's exit is put down to our signal. A later one is its normal end.
_LATE_GRACES = 5


def fate_if_moved(job: Job, *, may_end: bool) -> Fate:
    if not job.id or job.why_pinned or (job.why_lost and not may_end):
        return Fate.WAIT
    return Fate.END if job.why_lost else Fate.REQUEUE


def why_left(job: Job) -> str:
    """Why a job stays on the node although the policy is to move it."""
    return job.why_pinned or (job.why_lost and f"{job.why_lost}, and runbook_cancel_jobs is off")


class Drain:
    def __init__(self, fence: Fence) -> None:
        self._fence, self._run, self._policy = fence, fence.run, fence.policy
        self._mover = Mover(fence, "drain")

    def plan(self) -> None:
        """Decide what the drain will do with each job, so that an approval request can show it."""
        for job in self._run.jobs:
            if not (job.is_signalled or job.is_moved):
                job.fate = self._fate(job)

    def advance(self) -> bool:
        """Run one round: move the jobs that are due, then wait. True if a job was signalled or moved."""
        run, state = self._run, self._fence.scheduler.read()
        if self._fence.check_mode:
            if not run.leaves_jobs_running:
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
            work = self._wait(min(self._time_left, max(self._wait_limit / _MOVE_TRIES, 1)), lambda work: not work)
        elif work:
            work = self._wait(self._time_left, lambda work: not work or bool(self._due(work)))
        if not work:
            self._finish()
            run.drain_started_at = 0
        elif self._time_left <= 0:
            raise self._jobs_remain(work)
        return self._mover.changed

    def finish_if_idle(self) -> None:
        """Ends the drain in the fence's own task if the node has no work, and had none before its fence."""
        run, fence = self._run, self._fence
        if run.jobs or run.node_is_down or run.ledger_error or fence.check_mode:
            return
        if not self._work(fence.scheduler.read()):
            self._finish()

    def require_empty(self) -> None:
        """The last check before an action. It waits for jobs but moves none; the next run's drain does that."""
        if not self._fence.check_mode and (work := self._wait(self._wait_limit, lambda work: not work)):
            raise self._jobs_remain(work)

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
        pause = max(1, self._wait_limit / 60)
        return host.poll(lambda: self._work(self._fence.scheduler.read()), is_over, seconds, longest_pause=pause)

    def _work(self, state: NodeState) -> list[Job]:
        """The jobs that the drain must still wait for."""
        run = self._run
        self._fence.require_owned(state)
        if run.leaves_jobs_running:
            self._note_once("the change never began, so the node's jobs run on")
            return []
        work = self._track(state)
        if run.node_is_down:
            # A dead node cannot report that its jobs have ended.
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
            # The scheduler itself requeues what it can after the node restarts.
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
    def _wait_limit(self) -> float:
        """Seconds that this run may wait: at most half of the lease, which the later steps need too."""
        half_of_lease = (self._run.expires_at - time.time() + self._waited) / 2
        return min(self._until_deadline, self._policy.drain_wait, half_of_lease)

    @property
    def _time_left(self) -> float:
        grace = self._policy.checkpoint_grace if any(job.is_signalled for job in self._run.jobs) else 0
        return self._wait_limit + grace - self._waited

    @property
    def _preview(self) -> str:
        jobs = self._run.jobs
        if self._run.leaves_jobs_running:
            return "would leave the node's jobs running"
        return f"would ensure that {'; '.join(job.plan for job in jobs)}" if jobs else "no work is running"

    def _finish(self) -> None:
        not_moved = [job for job in self._run.jobs if not job.is_moved]
        if not_moved and self._run.node_is_down:
            self._run.note("drain", "with the dead node, " + "; ".join(job.plan for job in not_moved))
        elif not_moved:
            self._run.note("drain", f"waited {self._waited:.0f} s for {', '.join(job.label for job in not_moved)}")
        self._note_once("no work was running")

    def _note_once(self, summary: str) -> None:
        if all(step.phase != "drain" for step in self._run.steps):
            self._run.note("drain", summary)

    def _jobs_remain(self, work: list[Job]) -> Stop:
        refusals = dict(self._mover.refusals)
        if self._policy.drain_policy == "restart":
            refusals.update((job.id, why_left(job)) for job in work if job.fate is Fate.WAIT)
        why = "".join(f" {job.label}: {refusals[job.id]}." for job in work[:5] if refusals.get(job.id))
        if self._wait_limit < self._until_deadline:
            return Stop(Reason.JOBS_RUNNING, f"Waiting for {describe_jobs(work)}.{why} Run again later to go on.")
        late = f"Still running at the drain deadline of {self._policy.drain_deadline:g} s"
        return Stop(
            Reason.DRAIN_DEADLINE,
            f"{late}: {describe_jobs(work)}.{why} Nothing was killed; run again when the work has ended.",
        )


@dataclass
class Signalled(Record):
    """The jobs that were told to checkpoint. Each is requeued if it exits before `until`."""

    jobs: List[Job]
    grace_ends: float
    until: float
    is_past_grace: bool = False


@dataclass
class Mover:
    """Checkpoints, requeues and cancels jobs. It marks each in the run, so that the next task knows."""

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
        """Signal the jobs that are to be requeued, and wait for the grace period. True if any was signalled."""
        policy, scheduler = self.fence.policy, self.fence.scheduler
        due = [job for job in jobs if policy.checkpoint_signal and job.fate is Fate.REQUEUE and not job.is_signalled]
        if not due:
            return False
        grace_ends = time.time() + policy.checkpoint_grace
        record = Signalled([*self._signalled, *due], grace_ends, grace_ends + _LATE_GRACES * policy.checkpoint_grace)
        self._save(record)
        for job in due:
            job.is_signalled = scheduler.checkpoint(job, policy.checkpoint_signal)
        signalled = [job for job in due if job.is_signalled]
        for job in signalled:
            self._note(f"sent {policy.checkpoint_signal} to {job.label}")
        if signalled:
            host.poll(self._requeue_any_ended, bool, policy.checkpoint_grace, longest_pause=2)
        self._watch(record)
        return bool(signalled)

    def recover(self) -> None:
        """Requeue the jobs that our signal has ended, in case the task that sent it, or its watcher, was killed."""
        if self.fence.check_mode or not (saved := host.read(self._signalled_file)):
            return
        record = Signalled.from_dict(json.loads(saved))
        if time.time() > max(record.until, record.grace_ends + _SLURM_MIN_JOB_AGE):
            self._forget_signalled()
            return
        record.jobs = [replace(job, is_signalled=True) for job in record.jobs]
        if not record.is_past_grace:
            rest_of_grace = record.grace_ends - time.time()
            host.poll(partial(self._requeue_ended_of, record.jobs), not_, rest_of_grace, longest_pause=2)
        self._watch(record)

    def _watch(self, record: Signalled) -> None:
        """After a pause, a kill or an undrain no round follows, and a slow checkpoint would end the job for good."""
        scheduler, running = self.fence.scheduler, [job for job in record.jobs if job.is_signalled and not job.is_moved]
        if not (running and isinstance(scheduler, Slurm)):
            self._forget_signalled()
            return
        self._save(replace(record, jobs=running, is_past_grace=True))
        saved = host.read(self._signalled_file)

        def watch() -> None:
            scheduler.requeue_on_exit(running, record.until)
            # A later round may have signalled other jobs.
            if host.read(self._signalled_file) == saved:
                self._forget_signalled()

        host.detach(watch)

    def _requeue_ended_of(self, jobs: Sequence[Job]) -> list[Job]:
        """Requeue the jobs that have ended, and return the others."""
        self._requeue_ended(self.fence.scheduler.read(), [job for job in jobs if not job.is_moved])
        return [job for job in jobs if not job.is_moved]

    def _save(self, record: Signalled) -> None:
        # Send the checkpoint signal even if the home folder cannot be written.
        with contextlib.suppress(OSError):
            host.write_durably(self._signalled_file, json.dumps(record.to_dict()))

    def _forget_signalled(self) -> None:
        with contextlib.suppress(OSError):
            self._signalled_file.unlink()

    @property
    def _signalled_file(self) -> Path:
        """Kept on the scheduler's host, which cannot read the node's ledger. The fence could be lifted."""
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111 (it never raises)
        return host.path(f"{state}/gpu-runbooks-signalled/{self.fence.node}.json")

    def requeue_ended(self, state: NodeState) -> None:
        """Requeue the jobs that our signal ended, even after a pause, a kill or an undrain, or they would be lost."""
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
        """True once every signalled job is requeued. A brief scheduler outage does not end the wait."""
        try:
            self.requeue_ended(self.fence.scheduler.read())
        except Stop as stop:
            if stop.reason is not Reason.SCHEDULER_UNAVAILABLE:
                raise
        return not self._signalled

    def _note(self, summary: str) -> None:
        self.changed = True
        self.fence.run.note(self.phase, summary)
