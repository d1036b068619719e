"""The body of the fence module: one function for each of its states.

It lives here so that the controller can run it in-process.
"""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any, Callable, Mapping

from ..base.records import given, options_of
from ..lifecycle import liveness
from ..lifecycle.drain import Drain, Mover, fate_if_moved, why_left
from ..lifecycle.fence import Fence, Policy, describe_jobs
from ..lifecycle.step import Module
from ..model.job import Fate, Job
from ..model.marker import Marker
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..model.runbooks import HEALTH_CHECK, MAINTAIN, REPLACE_NODE, RESTARTS
from ..model.settings import Settings
from ..schedulers.gpu_operator import GpuOperator
from ..schedulers.kubectl import STARTUP
from ..schedulers.kubernetes import Kubernetes
from ..schedulers.no_scheduler import NoScheduler
from ..schedulers.scheduler import NodeState, Scheduler
from ..schedulers.slurm import Slurm

# Slurm calls such a node idle, while it keeps it for a job or a reservation.
_RESERVED_STATES = {"PLANNED", "RESERVED"}
# What the GPU Operator's own start-up probe allows.
_DRIVER_POD_SECONDS = 1260
# A site's own tasks have no time limit. The run ends the reservation, so it lasts this long only after a kill.
_SITE_TASK_SECONDS = 24 * 3600


def deep_test_marker(reason: str) -> Marker | None:
    """The fence's marker, if a deep test that was killed or inconclusive left it."""
    marker = Marker.parse(reason)
    return marker if marker and marker.why.endswith(HEALTH_CHECK) and marker.stage in ("repairing", "held") else None


def borrow(fence: Fence) -> bool:
    """Fence an idle node for a deep test. The fence is lifted again if a job started meanwhile."""
    run, state = fence.run, fence.scheduler.read()
    earlier = deep_test_marker(state.reason)
    why = None if earlier else _why_not_idle(state)
    if why:
        raise Stop(Reason.NOT_IDLE, f"Not tested: {why}.")
    replace(fence, policy=replace(fence.policy, adopt=[], take_over=False)).apply()
    if fence.check_mode:
        return True
    state = fence.scheduler.read()
    fence.require_owned(state)
    if not state.work:
        return True
    if earlier and earlier.stage == "held":
        raise Stop(
            Reason.DEVICE_BUSY, f"The last deep test was inconclusive, and the node runs {describe_jobs(state.work)}."
        )
    # The node is unchanged, so it is released without validation.
    fence.scheduler.release()
    run.fenced = False
    run.note("release", "the fence was lifted again")
    raise Stop(Reason.NOT_IDLE, f"Not tested: {describe_jobs(state.work)} began before the fence was up.")


def _why_not_idle(state: NodeState) -> str | None:
    if state.fenced:
        return f'it is out of service for "{state.reason}"'
    if state.work:
        return f"it runs {describe_jobs(state.work)}"
    is_unavailable = state.obstacle or not state.responding or _RESERVED_STATES.intersection(state.state.split("+"))
    return f"the scheduler has it as {state.state}" if is_unavailable else None


def choose_job(fence: Fence, job_id: str) -> bool:
    """The named job, or else the only one that is stalled."""
    run, state = fence.run, fence.scheduler.read()
    fence.require_same_machine(state)
    work = [job for job in state.work if job.id and not job.is_ending]
    jobs = [job for job in work if (job.id == job_id if job_id else _is_stalled(job, run))]
    if not jobs:
        raise Stop(Reason.NO_FAULT, "No such job is running on the node, so nothing was changed.")
    if len(jobs) > 1:
        raise Stop(Reason.BAD_SETTING, f"Several jobs match: {describe_jobs(jobs)}. Name one with runbook_job.")
    run.jobs, job = jobs, jobs[0]
    job.fate = fate_if_moved(job, may_end=fence.policy.cancel_jobs)
    if job.fate is Fate.WAIT:
        raise _left_running(job, why_left(job))
    return False


def restart_job(fence: Fence) -> bool:
    """Requeue the chosen job and no other. If this only signals it, the role calls again after the grace period."""
    run, job, mover = fence.run, fence.run.jobs[0], Mover(fence, "act")
    if fence.check_mode:
        run.note("act", f"would ensure that {job.plan}")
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
    """Match by job if the stalled processes name one, so that a newer job with every GPU is not mistaken for it."""
    if any(not key.startswith("pid:") for key in run.hung_work):
        return job.is_among(run.hung_work)
    return not run.hung_work or job.uses(run.hung_work, run.gpu_count)


def _require_still_running(fence: Fence, job: Job) -> None:
    work = fence.scheduler.read().work
    if not any(job.is_same(it) and it.restarts == job.restarts and not it.is_ending for it in work):
        raise Stop(Reason.NO_FAULT, f"{job.label} has ended or started again meanwhile, so nothing was changed.")


def _left_running(job: Job, why: str) -> Stop:
    return Stop(Reason.JOB_NOT_RESTARTED, f"{job.label} was left running: {why}.")


def _operator(fence: Fence) -> GpuOperator:
    if not isinstance(fence.scheduler, Kubernetes):
        raise Stop(Reason.BAD_SETTING, "The driver runs in a container, so runbook_scheduler must be kubernetes.")
    return GpuOperator(fence.node, fence.policy.timeout)


def _restart_driver(fence: Fence, _: str) -> bool:
    if not fence.check_mode:
        fence.require_owned(fence.scheduler.read())
    if not _operator(fence).restart_driver(_DRIVER_POD_SECONDS, check_mode=fence.check_mode):
        raise Stop(
            Reason.PREPARE_FAILED, "The driver runs in a container that is not the GPU Operator's. Restart it by hand."
        )
    return True


def _fence_and_plan(fence: Fence, subject: str) -> bool:
    changed, drain = fence.apply(), Drain(fence)
    drain.plan()
    if subject == "drain":
        drain.finish_if_idle()
    return changed


def _release(fence: Fence, _: str) -> bool:
    # The release waits for the device plugin, which is one of the pods that a repair pauses.
    if isinstance(fence.scheduler, Kubernetes) and fence.run.runbook != HEALTH_CHECK:
        _operator(fence).resume(check_mode=fence.check_mode)
    return fence.release()


def _reserve_and_check(fence: Fence, subject: str = "") -> bool:
    """Reserve the node, and check the fence and the jobs one last time before the action."""
    is_reserved = fence.reserve(_SITE_TASK_SECONDS) if subject == "site_tasks" else fence.reserve()
    Drain(fence).require_empty()
    return is_reserved


def _announce_restart(fence: Fence, _: str) -> bool:
    _reserve_and_check(fence)
    if fence.run.node_is_down and not (fence.run.force or fence.check_mode) and fence.scheduler.read().is_heard:
        raise liveness.not_dead("the scheduler hears from it again")
    if isinstance(fence.scheduler, Kubernetes):
        _operator(fence).require_safe_restart()
    if fence.run.runbook == REPLACE_NODE:
        # The node's disk may not survive, so the fence is the record.
        fence.run.down_since = fence.run.down_since or time.time()
        fence.run.returned_boards = [it.identity for it in fence.run.suspects if it.identity != it.pci]
    return fence.apply("restarting")


def _require_replaceable(fence: Fence) -> Slurm | Kubernetes:
    if not isinstance(fence.scheduler, (Slurm, Kubernetes)):
        raise Stop(Reason.NO_PROVIDER, "The type of runbook_provider is scheduler, and the node has no scheduler.")
    fence.scheduler.require_replaceable()
    return fence.scheduler


def _hand_back(fence: Fence, seconds: float) -> bool:
    scheduler = _require_replaceable(fence)
    if fence.check_mode:
        return True
    # If this run is killed, Slurm may have lifted the drain. Only the reservation then keeps jobs off.
    fence.reserve(_SITE_TASK_SECONDS)
    fence.require_owned(scheduler.read())
    scheduler.hand_back(seconds)
    if isinstance(scheduler, Kubernetes):
        # The machine is gone, and its fence and lease with it.
        fence.run.fenced, fence.run.epoch, fence.run.acted, fence.run.has_cut_power = False, 0, True, True
        fence.run.note("act", "the autoscaler has removed the node")
        advice = f"The machine that it starts instead is validated as a new node, if it has the taint {STARTUP}."
        raise Stop(Reason.HANDED_BACK, f"The node was handed back to the autoscaler. {advice}")
    return True


def _record_power_cut(fence: Fence, _: str) -> bool:
    fence.run.has_cut_power = True
    return fence.apply("restarting")


_STATES: dict[str, Callable[[Fence, str], bool]] = {
    "query": lambda fence, _: fence.query(),
    "fenced": _fence_and_plan,
    "quarantined": lambda fence, _: fence.apply("quarantined"),
    "borrowed": lambda fence, _: borrow(fence),
    "restarting": _announce_restart,
    "power_cut": _record_power_cut,
    "replaceable": lambda fence, _: not _require_replaceable(fence),
    "handed_back": lambda fence, seconds: _hand_back(fence, float(seconds)),
    "drained": lambda fence, _: Drain(fence).advance(),
    "reserved": _reserve_and_check,
    "unreserved": Fence.unreserve,
    "job_chosen": choose_job,
    "job_restarted": lambda fence, _: restart_job(fence),
    "operands_paused": lambda fence, _: _operator(fence).pause(check_mode=fence.check_mode),
    "operands_resumed": lambda fence, _: _operator(fence).resume(check_mode=fence.check_mode),
    "driver_restarted": _restart_driver,
    "untainted": lambda fence, _: _operator(fence).untaint(
        fence.run.boot_id if fence.run.awaits_boot else None, check_mode=fence.check_mode
    ),
    "released": _release,
    "held": Fence.hold,
}


def _run_state(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    policy = Policy.from_dict(given(parameters["policy"]))
    scheduler: Scheduler
    if parameters["scheduler"] == "slurm":
        scheduler = Slurm(parameters["node"], policy.timeout, reserves=policy.slurm_reservation)
    elif parameters["scheduler"] == "kubernetes":
        # Only a restart disturbs the pods that use no GPU.
        every_pod, whole_gpus = run.runbook in (*RESTARTS, MAINTAIN), run.gpu_count - run.mig_gpus
        scheduler = Kubernetes(parameters["node"], policy.timeout, every_pod=every_pod, expected_gpus=whole_gpus)
    else:
        scheduler = NoScheduler(settings.services, policy.timeout)
    fence = Fence(scheduler, run, policy, check_mode, parameters["node"])
    if isinstance(scheduler, Slurm):
        Mover(fence, "restore").recover()
    return {"changed": _STATES[parameters["state"]](fence, parameters["subject"])}


FENCE = Module(
    {
        **dict.fromkeys(_STATES, "fence"),
        "query": "scheduler",
        "drained": "drain",
        "reserved": "drain",
        "released": "release",
        "job_chosen": "precheck",
        "job_restarted": "act",
        "replaceable": "precheck",
        "handed_back": "act",
    },
    _run_state,
    state={"type": "str", "required": True, "choices": list(_STATES)},
    scheduler={"type": "str", "required": True, "choices": ["slurm", "kubernetes", "none"]},
    node={"type": "str", "required": True},
    subject={"type": "str", "default": ""},
    policy={"type": "dict", "options": options_of(Policy, drain_policy=["wait", "restart"])},
)
