"""The body of the job module: finds a job in the scheduler, or requeues it off a faulty node.

It lives here so that the controller can run it in-process.
"""

from __future__ import annotations

import io
from dataclasses import replace
from typing import Any, Mapping

from ..jobs.output import Output
from ..lifecycle.step import Module
from ..model.job import Fate
from ..model.job_report import MAX_NODES, require_job_id
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..model.settings import Settings
from ..schedulers import kubectl, kubernetes_runs, slurm_runs
from ..schedulers.kubernetes import Kubernetes
from ..schedulers.slurm import Slurm
from ..schedulers.slurm_client import Client


def _find(job_id: str, timeout: float) -> dict[str, Any]:
    output, gaps = Output(), []
    if "/" in job_id:
        job, pods = kubernetes_runs.find(job_id, timeout)
    else:
        job, pods = slurm_runs.find(Client(timeout), job_id), []
    if len(job.nodes) > MAX_NODES:
        raise Stop(Reason.TOO_MANY_NODES, f"Job {job.id} has {len(job.nodes):,} nodes, and the limit is {MAX_NODES:,}.")
    for pod, log in kubernetes_runs.logs(pods, timeout):
        if log.ok:
            output.add(io.StringIO(log.output), node=pod["spec"]["nodeName"])
        else:
            gaps.append(f"the log of pod {pod['metadata']['name']}: {' '.join(log.errors.split())[:200]}")
    return {"changed": False, "job": job.to_dict(), "output": output.to_dict(), "gaps": gaps}


def _requeue(job_id: str, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    node, timeout, restarts = parameters["node"], parameters["timeout"], parameters["restarts"]
    if restarts is None:
        raise Stop(Reason.BAD_SETTING, "runbook_job_restarts is not set. Take it from investigate_job's job.restarts.")
    if settings.stop and not check_mode:
        raise Stop(Reason.STOP_SWITCH, "runbook_stop is set for this node. Unset it to let its job be requeued.")
    scheduler = Kubernetes(node, timeout, every_pod=False, expected_gpus=0) if "/" in job_id else Slurm(node, timeout)
    if not (check_mode or parameters["is_repaired"] or scheduler.read().fenced):
        raise Stop(Reason.FENCE_LIFTED, f"{node} is in service, so job {job_id} could start on it again.")
    if isinstance(scheduler, Kubernetes):
        now, changed = _evict(scheduler, job_id, restarts, timeout, check_mode=check_mode)
    else:
        now, changed = slurm_runs.requeue(Client(timeout), job_id, restarts, check_mode=check_mode)
    return {"changed": changed, "job_is": now}


def _evict(node: Kubernetes, job_id: str, restarts: int, timeout: float, *, check_mode: bool) -> tuple[str, bool]:
    """Evicts the job's pods from the node, if its controller will start them again."""
    try:
        _, pods = kubernetes_runs.pods_of(job_id, timeout)
    except Stop as stop:
        if stop.reason is not Reason.JOB_NOT_FOUND:
            raise
        return "gone", False
    if kubernetes_runs.restarts_of(pods) != restarts:
        is_starting = any(it.get("status", {}).get("phase") == "Pending" for it in pods)
        return "queued" if is_starting else "running", False
    here = [it for it in node.read().work if it.key in map(kubectl.uid, pods) and not it.is_ending]
    if not here:
        return "gone" if all(map(kubectl.is_finished, pods)) else "queued", False
    if check_mode:
        return "stopped", False
    refusal = next(filter(None, (it.why_lost or it.why_pinned for it in here)), "")
    refusal = refusal or next(filter(None, [node.move(replace(it, fate=Fate.REQUEUE)) for it in here]), "")
    if refusal:
        raise Stop(Reason.JOB_NOT_RESTARTED, f"Job {job_id} was left as it is: {refusal}.")
    return "queued", True


def _run_state(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    job_id = require_job_id(parameters["job"])
    if parameters["state"] == "found":
        return _find(job_id, parameters["timeout"])
    return _requeue(job_id, settings, parameters, check_mode)


JOB = Module(
    {"found": "scheduler", "requeued": "act"},
    _run_state,
    state={"type": "str", "required": True, "choices": ["found", "requeued"]},
    job={"type": "str", "required": True},
    node={"type": "str", "default": ""},
    restarts={"type": "int"},
    is_repaired={"type": "bool", "default": False},
    timeout={"type": "float", "default": 60},
)
