"""Finds the pods of a Kubernetes Job, JobSet or PyTorchJob, and reads their logs."""

from __future__ import annotations

import glob
import re
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Iterator, Sequence

from ..base import host
from ..model.job_report import JobRun, Phase
from ..model.outcome import Reason, Stop
from . import kubectl
from .kubectl import Object

# The labels that name a pod's job, the widest first.
_NAMES = (
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
    "batch.kubernetes.io/job-name",
    "job-name",
)
_ROLES = ("training.kubeflow.org/replica-type", "jobset.sigs.k8s.io/replicatedjob-name")
_INDEXES = (
    *("jobset.sigs.k8s.io/job-index", "training.kubeflow.org/replica-index"),
    "batch.kubernetes.io/job-completion-index",
)
# What PyTorch puts after each of these to name a rank's dump.
_TRACE_VARIABLES = {
    "TORCH_FR_DUMP_TEMP_FILE": "[0-9]*",
    "TORCH_NCCL_DEBUG_INFO_TEMP_FILE": "[0-9]*",
    "XDG_CACHE_HOME": "/torch/comm_lib_trace_rank_*",
    "HOME": "/.cache/torch/comm_lib_trace_rank_*",
}
# For this many seconds, the failure of a pod that has been replaced is still the one to explain.
_RECENT = 900
_LOG_LINES, _LOG_BYTES, _LOGS_AT_ONCE = 20_000, 8 << 20, 16


def pods_of(job_id: str, timeout: float) -> tuple[str, list[Object]]:
    """The job's id and its pods. A pod's own name stands for its job."""
    namespace, _, name = job_id.partition("/")
    pods = kubectl.get(timeout, "pods", f"--namespace={namespace}")["items"]
    pod_labels = next((kubectl.labels_of(it) for it in pods if it["metadata"]["name"] == name), {})
    for label in _NAMES:
        wanted = pod_labels.get(label, name)
        if members := [it for it in pods if kubectl.labels_of(it).get(label) == wanted and it["spec"].get("nodeName")]:
            return f"{namespace}/{wanted}", members
    raise Stop(Reason.JOB_NOT_FOUND, f"No pod of a Job, JobSet or PyTorchJob {job_id} has been placed on a node.")


def find(job_id: str, timeout: float) -> tuple[JobRun, list[Object]]:
    """The job's latest failure, or else the job as it runs; and that run's pods in rank order."""
    job_id, every = pods_of(job_id, timeout)
    now, last_created = time.time(), max(map(_created_at, every))
    # A pod with no index has been replaced if any pod came after its failure.
    newest = [it for it in _newest_of_each_rank(every) if _rank(it)[2] or not 0 < _failed_at(it) < last_created]
    failing = [it for it in newest if _failed_at(it)]
    phases = {it.get("status", {}).get("phase") for it in newest}
    is_over = phases == {"Succeeded"}
    failed = failing or [it for it in every if _failed_at(it) > now - _RECENT and not is_over]
    failed_at = max(map(_failed_at, failed), default=0)
    # A replacement that began after the failure says nothing of it.
    pods = _newest_of_each_rank([it for it in every if _created_at(it) <= failed_at] if failed else newest, failed_at)
    phase = Phase.FAILED if failed else Phase.COMPLETED if is_over else Phase.RUNNING
    nodes = list(dict.fromkeys(it["spec"]["nodeName"] for it in pods))
    run = JobRun(
        job_id, job_id.partition("/")[0], phase.value.capitalize(), phase, nodes, now - min(map(_created_at, pods))
    )
    run.ended_ago = now - failed_at if failed else None
    run.restarts = restarts_of(every)
    run.has_later_run = bool(failed) and not failing
    if failing and phases.isdisjoint(("Running", "Pending")):
        run.why_lost = "its controller has given it up, so it must be created again"
    for pod in pods:
        names = (pod["metadata"]["name"], pod["spec"].get("hostname"), pod.get("status", {}).get("podIP"))
        run.node_at.update(dict.fromkeys(filter(None, names), pod["spec"]["nodeName"]))
    running = (it for it in _newest_of_each_rank(every) if it.get("status", {}).get("phase") == "Running")
    run.running_pods = list(map(kubectl.uid, running))
    _note_files(run, pods[-1])
    silent = (it for it in kubectl.get(timeout, "nodes")["items"] if kubectl.readiness(it) == "Unknown")
    run.unheard = [it["metadata"]["name"] for it in silent if it["metadata"]["name"] in nodes]
    return run, pods


def _note_files(run: JobRun, pod: Object) -> None:
    container = _trainer(pod)
    rights = {**pod["spec"].get("securityContext", {}), **container.get("securityContext", {})}
    groups = (rights.get("runAsGroup"), rights.get("fsGroup"), *rights.get("supplementalGroups", ()))
    run.uid, run.groups = rights.get("runAsUser"), [it for it in groups if it is not None]
    run.work_dir = container.get("workingDir", "")
    # A value may refer to another variable, as $(NAME).
    variables = {
        it["name"]: re.sub(r"\$\(\w+\)", "*", glob.escape(it.get("value", ""))) for it in container.get("env", ())
    }
    run.trace_patterns = [f"{variables[name]}{rest}" for name, rest in _TRACE_VARIABLES.items() if variables.get(name)]
    folders = {it["name"]: it["hostPath"]["path"] for it in pod["spec"].get("volumes", ()) if "hostPath" in it}
    mounts = (it for it in container.get("volumeMounts", ()) if not it.keys() & {"subPath", "subPathExpr", "readOnly"})
    run.host_folders = {it["mountPath"]: folders[it["name"]] for it in mounts if it["name"] in folders}


def _trainer(pod: Object) -> Object:
    return dict(max(pod["spec"]["containers"], key=lambda it: "nvidia.com/" in str(it.get("resources"))))


def restarts_of(pods: Sequence[Object]) -> int:
    """A number that changes when any pod is replaced: the time at which the newest was created."""
    return int(max(map(_created_at, pods)))


def logs(pods: Sequence[Object], timeout: float) -> Iterator[tuple[Object, host.Command]]:
    """The end of each pod's log. Of a container that waits for its restart, that of the run which failed."""

    def read(pod: Object) -> host.Command:
        container = _trainer(pod)["name"]
        waiting = (it for it in _statuses(pod) if "waiting" in it.get("state", {}) and it.get("lastState"))
        is_between_runs = any(it["name"] == container for it in waiting)
        argv = ["kubectl", "logs", f"--namespace={pod['metadata']['namespace']}", f"--container={container}"]
        argv += [f"--tail={_LOG_LINES}", f"--limit-bytes={_LOG_BYTES}", *["--previous"] * is_between_runs]
        return host.run([*argv, "--", pod["metadata"]["name"]], timeout)

    with ThreadPoolExecutor(_LOGS_AT_ONCE) as pool:
        for at in range(0, len(pods), _LOGS_AT_ONCE):
            yield from zip(pods[at:], pool.map(read, pods[at : at + _LOGS_AT_ONCE]))


def _newest_of_each_rank(pods: Sequence[Object], failed_at: float = 0) -> list[Object]:
    """A pod that failed at that time goes before its replacement, which may be of the same second."""
    by_age = sorted(pods, key=lambda it: (0 < _failed_at(it) == failed_at, _created_at(it)))
    by_rank = {_rank(it): it for it in by_age}
    return [by_rank[it] for it in sorted(by_rank)]


def _rank(pod: Object) -> tuple[bool, str, tuple[int, ...], str]:
    marks = {**kubectl.annotations_of(pod), **kubectl.labels_of(pod)}
    role = "".join(marks.get(it, "") for it in _ROLES).lower()
    indexes = tuple(int(marks[it]) for it in _INDEXES if re.fullmatch(r"[0-9]{1,9}", marks.get(it, "")))
    return role != "master", role, indexes, "" if indexes else pod["metadata"]["name"]


def _statuses(pod: Object) -> list[Object]:
    return list(pod.get("status", {}).get("containerStatuses", ()))


def _failed_at(pod: Object) -> float:
    """0 if it has not failed. A container that is restarted in place counts while it waits for that."""
    states = (it.get("lastState" if "waiting" in it.get("state", {}) else "state", {}) for it in _statuses(pod))
    endings = [it["terminated"] for it in states if it.get("terminated", {}).get("exitCode")]
    times = [kubectl.seconds(it["finishedAt"]) for it in endings if it.get("finishedAt")]
    has_failed = pod.get("status", {}).get("phase") == "Failed"
    return max(times, default=time.time() * has_failed)


def _created_at(pod: Object) -> float:
    return kubectl.seconds(pod["metadata"]["creationTimestamp"])
