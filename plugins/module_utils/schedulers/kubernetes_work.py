"""Describes a node's pods as jobs, with what evicting each would do."""

from __future__ import annotations

from typing import Callable, List, Sequence

from ..model.job import Job
from . import kubectl
from .gpu_operator import gpu_counts, is_whole
from .kubectl import Object, tolerates_cordon

# Takes a kind, a namespace and one of kubectl's selector options.
Find = Callable[[str, str, str], List[Object]]

# Any other controller may take the loss of a pod as the failure of all its work.
_REPLACING_CONTROLLERS = ("ReplicaSet", "StatefulSet", "ReplicationController")
# Pods with the same value of one of these labels work as one, and the loss of one stops them all. The widest first.
_GANGS = {
    "jobset.sigs.k8s.io/jobset-name": "JobSet",
    "training.kubeflow.org/job-name": "training job",
    "volcano.sh/job-name": "Volcano job",
    "ray.io/cluster": "Ray cluster",
    "leaderworkerset.sigs.k8s.io/group-key": "LeaderWorkerSet group",
    "scheduling.x-k8s.io/pod-group": "pod group",
    "kueue.x-k8s.io/pod-group-name": "pod group",
}
# How an evicted container ends: by SIGKILL, by SIGTERM, or as torchrun does when it gets SIGTERM.
_EXIT_CODES = {137, 143, 1}
_UNCOUNTED = "batch.kubernetes.io/job-tracking"


def jobs(node: Object, pods: Sequence[Object], find: Find, *, every_pod: bool) -> list[Job]:
    work = list(filter(_is_work, pods))
    return [_job(node, pod, pods, find) for pod in work if every_pod or _asks_for_gpus(pod)]


def is_gpu_work(pod: Object) -> bool:
    return _is_work(pod) and _asks_for_gpus(pod)


def _job(node: Object, pod: Object, neighbours: Sequence[Object], find: Find) -> Job:
    name, batch_job = kubectl.full_name(pod), _batch_job(pod, find)
    why_lost = _why_lost(pod, batch_job, neighbours)
    gang, selector = _gang(pod, batch_job, is_lost=bool(why_lost))
    members = find("pods", pod["metadata"]["namespace"], f"--selector={selector}") if selector else []
    # A member that is ending still counts, so that the first eviction does not change the others' labels.
    nodes = {it["spec"].get("nodeName") for it in (pod, *members) if not kubectl.is_finished(it)} - {None}
    where = f"{gang}, {len(nodes)} nodes" if len(nodes) > 1 else "this node only"
    gpus = _gpus(node, pod)
    return Job(
        label=f"pod {name} ({where})",
        id=name,
        owner=pod["metadata"]["namespace"],
        nodes=len(nodes),
        gpus=gpus * len(nodes) or None,
        gpus_here=gpus,
        node_list=",".join(sorted(nodes)),
        key=kubectl.uid(pod),
        is_ending=kubectl.is_ending(pod),
        why_lost=why_lost,
        why_pinned=_why_pinned(pod),
    )


def _is_work(pod: Object) -> bool:
    is_mirror = "kubernetes.io/config.mirror" in kubectl.annotations_of(pod)
    return not (is_mirror or kubectl.is_daemon(pod) or kubectl.is_finished(pod))


def _resources(container: Object) -> dict[str, str]:
    resources = container.get("resources", {})
    return {**resources.get("requests", {}), **resources.get("limits", {})}


def _asks_for_gpus(pod: Object) -> bool:
    spec = pod["spec"]
    containers = (*spec.get("initContainers", ()), *spec["containers"])
    asked = (name for it in containers for name, quantity in _resources(it).items() if quantity != "0")
    return bool(spec.get("resourceClaims")) or any(name.startswith("nvidia.com/") for name in asked)


def _gpus(node: Object, pod: Object) -> int:
    """A lower bound on the pod's GPUs, since any number of slices or replicas may share one."""
    whole = _devices(pod, lambda name: is_whole(node, name))
    return whole + min(_devices(pod, lambda name: not is_whole(node, name)), 1)


def _devices(pod: Object, counts: Callable[[str], bool]) -> int:
    """Init containers run one at a time and hand their devices on, except sidecars, which keep them."""

    def asked(container: Object) -> int:
        return sum(count for name, count in gpu_counts(_resources(container)).items() if counts(name))

    kept = peak = 0
    for container in pod["spec"].get("initContainers", ()):
        peak = max(peak, kept + asked(container))
        kept += asked(container) if container.get("restartPolicy") == "Always" else 0
    return max(peak, kept + sum(map(asked, pod["spec"]["containers"])))


def _why_pinned(pod: Object) -> str:
    owner = kubectl.controller(pod)
    if not owner:
        return ""
    again = f"so its {owner['kind']} {owner['name']} could start it on this node again"
    if tolerates_cordon(pod):
        return f"it tolerates the cordon, {again}"
    # The scheduler's binding has no field manager. Only a controller has the server make up the pod's name.
    creators = kubectl.managers(pod, "metadata", "generateName")
    is_bound_by_template = any(it in creators for it in kubectl.managers(pod, "spec", "nodeName"))
    return f"its template names this node, {again}" if is_bound_by_template else ""


def _kind(owner: Object) -> tuple[str, str]:
    return owner.get("apiVersion", "").rpartition("/")[0], owner.get("kind", "")


def _batch_job(pod: Object, find: Find) -> Object | None:
    owner = kubectl.controller(pod)
    if _kind(owner) != ("batch", "Job"):
        return None
    found = find("jobs.batch", pod["metadata"]["namespace"], f"--field-selector=metadata.name={owner['name']}")
    return next((it for it in found if kubectl.uid(it) == owner["uid"]), None)


def _gang(pod: Object, batch_job: Object | None, *, is_lost: bool) -> tuple[str, str]:
    """What an eviction would stop along with the pod, and the selector of its pods. Empty if nothing."""
    labels = kubectl.labels_of(pod)
    for label, kind in _GANGS.items():
        if label in labels:
            return f"{kind} {labels[label]}", f"{label}={labels[label]}"
    if not batch_job:
        return "", ""
    spec = batch_job["spec"]
    # With more indexes than run at once, they cannot be waiting for each other.
    runs_as_one = spec.get("completionMode") == "Indexed" and spec["completions"] <= spec["parallelism"]
    wanted = spec["selector"].get("matchLabels", {}).items() if runs_as_one or is_lost else ()
    return f"Job {batch_job['metadata']['name']}", ",".join(map("=".join, wanted))


def _why_lost(pod: Object, batch_job: Object | None, neighbours: Sequence[Object]) -> str:
    owner = kubectl.controller(pod)
    group, kind = _kind(owner)
    if not owner:
        return "no controller would start it again"
    if group in ("", "apps") and kind in _REPLACING_CONTROLLERS:
        return ""
    if (group, kind) != ("batch", "Job"):
        return f"its {kind} {owner['name']} is not known to start it again"
    if batch_job and _survives(batch_job, pod, [it for it in neighbours if kubectl.controller(it) == owner]):
        return ""
    return f"its Job {owner['name']} could fail for good instead of starting it again"


def _survives(batch_job: Object, pod: Object, on_node: Sequence[Object]) -> bool:
    """A Job counts an evicted pod as a failure, unless the first rule of its policy that matches says otherwise."""
    may_count = False
    for rule in batch_job["spec"].get("podFailurePolicy", {}).get("rules", ()):
        conditions = [(it["type"], it.get("status", "True")) for it in rule.get("onPodConditions") or ()]
        matches = ("DisruptionTarget", "True") in conditions
        if not (matches or _may_match(rule, conditions, pod)):
            continue
        if rule["action"] not in ("Ignore", "Count"):
            return False
        may_count = may_count or rule["action"] == "Count"
        if matches:
            return not may_count or _has_retries(batch_job, pod, on_node)
    return _has_retries(batch_job, pod, on_node)


def _may_match(rule: Object, conditions: Sequence[tuple[str, str]], pod: Object) -> bool:
    codes = rule.get("onExitCodes")
    if codes:
        named = set(codes["values"])
        return bool(_EXIT_CODES & named if codes["operator"] == "In" else _EXIT_CODES - named)
    # Ready and its like turn false as the pod ends.
    has = [(it["type"], it["status"]) for it in pod.get("status", {}).get("conditions", ())]
    return any(status != "True" or (kind, status) in has for kind, status in conditions)


def _has_retries(batch_job: Object, pod: Object, on_node: Sequence[Object]) -> bool:
    """Whether the Job's backoff limit covers all its pods on this node. One that is already evicted counts once."""
    spec, status = batch_job["spec"], batch_job.get("status", {})
    losses = set(status.get("uncountedTerminatedPods", {}).get("failed", ()))
    for it in on_node:
        is_over = kubectl.is_ending(it) or kubectl.is_finished(it)
        has_succeeded = it.get("status", {}).get("phase") == "Succeeded"
        if not is_over or (_UNCOUNTED in it["metadata"].get("finalizers", ()) and not has_succeeded):
            losses.add(kubectl.uid(it))
    of_its_index = int(kubectl.annotations_of(pod).get("batch.kubernetes.io/job-index-failure-count", 0))
    has_spent_index = "backoffLimitPerIndex" in spec and of_its_index >= spec["backoffLimitPerIndex"]
    return not has_spent_index and bool(status.get("failed", 0) + len(losses) <= spec["backoffLimit"])
