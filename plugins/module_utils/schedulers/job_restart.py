"""Restarts one job. It needs no fence: the node is sound."""

from __future__ import annotations

from ..base.outcome import Reason, Stop
from ..repair.run import Run
from .fence import Fence, listing
from .mover import Mover, fate_if_moved, why_left
from .scheduler import Fate, Job


def choose(fence: Fence, job_id: str) -> bool:
    """The named job, or else the only one that is stalled."""
    run, state = fence.run, fence.scheduler.read()
    fence.require_same_machine(state)
    work = [job for job in state.work if job.id and not job.is_ending]
    jobs = [job for job in work if (job.id == job_id if job_id else _is_stalled(job, run))]
    if not jobs:
        raise Stop(Reason.NO_FAULT, "No such job is running on the node, so nothing was changed.")
    if len(jobs) > 1:
        raise Stop(Reason.BAD_SETTING, f"It could be {listing(jobs)}. Name one with runbook_job.")
    run.jobs, job = jobs, jobs[0]
    job.fate = fate_if_moved(job, may_end=fence.policy.cancel_jobs)
    if job.fate is Fate.WAIT:
        raise _left_running(job, why_left(job))
    return False


def advance(fence: Fence) -> bool:
    """Moves the chosen job and no other. If it only signals it, the run asks again after the grace."""
    run, job, mover = fence.run, fence.run.jobs[0], Mover(fence, "act")
    if fence.check_mode:
        run.note("act", f"would see to it that {job.plan}")
        return True
    if not job.is_signalled:
        _require_still_running(fence, job)
        fence.require_lease()
        mover.require_approval([job])
        mover.start_round()
    if not (mover.checkpoint([job]) or job.is_moved):
        mover.move(job)
    if job.id in mover.refusals and not job.is_moved:
        raise _left_running(job, mover.refusals[job.id])
    if job.is_moved:
        run.drain_started_at = 0
    return True


def _is_stalled(job: Job, run: Run) -> bool:
    """Where the stalled processes name their job, one that has started since and has every GPU is not taken for it."""
    if any(not key.startswith("pid:") for key in run.hung_work):
        return job.is_among(run.hung_work)
    return not run.hung_work or job.uses(run.hung_work, run.gpu_count)


def _require_still_running(fence: Fence, job: Job) -> None:
    work = fence.scheduler.read().work
    if not any(job.is_same(it) and it.restarts == job.restarts and not it.is_ending for it in work):
        raise Stop(Reason.NO_FAULT, f"{job.label} has ended or started again meanwhile, so nothing was changed.")


def _left_running(job: Job, why: str) -> Stop:
    return Stop(Reason.JOB_NOT_RESTARTED, f"{job.label} was left running: {why}.")
