"""The fence module's body. It lives here so that the controller can run it in-process too."""

from __future__ import annotations

from typing import Any, Callable, Mapping

from ..base.outcome import Reason, Stop
from ..base.settings import Settings
from ..diagnosis.finding import MAINTAIN, RESTARTS
from ..repair import liveness
from ..repair.run import Run
from ..step import Module, given
from . import job_restart
from .borrowing import borrow
from .drain import Drain
from .fence import Fence, Policy
from .gpu_operator import GpuOperator
from .kubernetes import Kubernetes
from .no_scheduler import NoScheduler
from .scheduler import Scheduler
from .slurm import Slurm

_DRIVER_POD_SECONDS = 900
# Nothing bounds a site's own tasks. The run ends the reservation, so only a kill leaves it for this long.
_SITE_TASK_SECONDS = 24 * 3600


def _operator(fence: Fence) -> GpuOperator:
    if not isinstance(fence.scheduler, Kubernetes):
        raise Stop(Reason.BAD_SETTING, "The driver runs in a container, so runbook_scheduler must be kubernetes.")
    return GpuOperator(fence.node, fence.policy.timeout)


def _restart_driver(fence: Fence, _: str) -> bool:
    if not fence.check_mode:
        fence.own(fence.scheduler.read())
    if not _operator(fence).restart_driver(_DRIVER_POD_SECONDS, check_mode=fence.check_mode):
        raise Stop(
            Reason.PREPARE_FAILED, "The driver runs in a container that is not the GPU Operator's. Restart that."
        )
    return True


def _fence_and_plan(fence: Fence, _: str) -> bool:
    changed = fence.put_up()
    Drain(fence).plan()
    return changed


def _clear_for_the_act(fence: Fence, subject: str = "") -> bool:
    """The last look at the fence, and at the work."""
    is_reserved = fence.reserve(_SITE_TASK_SECONDS) if subject == "site_tasks" else fence.reserve()
    Drain(fence).require_empty()
    return is_reserved


def _announce_restart(fence: Fence, _: str) -> bool:
    _clear_for_the_act(fence)
    if fence.run.node_is_down and not (fence.run.force or fence.check_mode) and fence.scheduler.read().responding:
        raise liveness.not_dead("the scheduler hears from it again")
    if isinstance(fence.scheduler, Kubernetes):
        _operator(fence).require_safe_restart()
    return fence.put_up("restarting")


def _record_power_cut(fence: Fence, _: str) -> bool:
    fence.run.has_cut_power = True
    return fence.put_up("restarting")


_STATES: dict[str, Callable[[Fence, str], bool]] = {
    "query": lambda fence, _: fence.look(),
    "fenced": _fence_and_plan,
    "quarantined": lambda fence, _: fence.put_up("quarantined"),
    "borrowed": lambda fence, _: borrow(fence),
    "restarting": _announce_restart,
    "power_cut": _record_power_cut,
    "drained": lambda fence, _: Drain(fence).advance(),
    "reserved": _clear_for_the_act,
    "unreserved": Fence.unreserve,
    "job_chosen": job_restart.choose,
    "job_restarted": lambda fence, _: job_restart.advance(fence),
    "operands_paused": lambda fence, _: _operator(fence).pause(check_mode=fence.check_mode),
    "operands_resumed": lambda fence, _: _operator(fence).resume(check_mode=fence.check_mode),
    "driver_restarted": _restart_driver,
    "untainted": lambda fence, _: _operator(fence).untaint(
        fence.run.boot_id if fence.run.awaits_boot else None, check_mode=fence.check_mode
    ),
    "released": lambda fence, _: fence.release(),
    "held": Fence.hold,
}


def _bring_about(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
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
    return {
        "changed": _STATES[parameters["state"]](
            Fence(scheduler, run, policy, check_mode, parameters["node"]), parameters["subject"]
        )
    }


FENCE = Module(
    {
        **dict.fromkeys(_STATES, "fence"),
        "query": "scheduler",
        "drained": "drain",
        "reserved": "drain",
        "released": "release",
        "job_chosen": "precheck",
        "job_restarted": "act",
    },
    _bring_about,
    state={"type": "str", "required": True, "choices": list(_STATES)},
    scheduler={"type": "str", "required": True, "choices": ["slurm", "kubernetes", "none"]},
    node={"type": "str", "required": True},
    subject={"type": "str", "default": ""},
    policy={
        "type": "dict",
        "options": {
            "adopt": {"type": "list", "elements": "str"},
            "take_over": {"type": "bool"},
            "already_fenced": {"type": "bool"},
            "trust_node_name": {"type": "bool"},
            "drain_wait": {"type": "float"},
            "drain_deadline": {"type": "float"},
            "drain_policy": {"type": "str", "choices": ["wait", "restart"]},
            "patience": {"type": "float"},
            "restart_hung_jobs": {"type": "bool"},
            "checkpoint_signal": {"type": "str"},
            "checkpoint_grace": {"type": "float"},
            "cancel_jobs": {"type": "bool"},
            "approved_jobs": {"type": "str"},
            "slurm_reservation": {"type": "bool"},
            "timeout": {"type": "float"},
        },
    },
)
