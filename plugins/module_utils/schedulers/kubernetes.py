"""Kubernetes. The fence is a cordon, and its reason is an annotation."""

from __future__ import annotations

from typing import Callable, Sequence

from ..base.outcome import Reason, Stop
from . import kubectl
from .gpu_operator import driver_upgrade, gpu_counts, shortfall
from .kubectl import FIELD_MANAGER, Kubectl, Object
from .scheduler import Job, NodeState
from .tag import Tag

ANNOTATION = "gpu-runbooks/fence"
TAG_ANNOTATION = "gpu-runbooks/spares"

# Any other controller may take the loss of a pod as the failure of all its work.
_REPLACING_CONTROLLERS = ("ReplicaSet", "StatefulSet", "ReplicationController")


def parse(node: Object, pods: Sequence[Object], *, every_pod: bool, expected_gpus: int) -> NodeState:
    fenced, ready = _is_cordoned(node), kubectl.is_ready(node)
    addresses = (it["address"] for it in node.get("status", {}).get("addresses", ()) if it["type"] == "Hostname")
    names = (node["metadata"]["name"], kubectl.labels_of(node).get("kubernetes.io/hostname"), *addresses)
    return NodeState(
        state=("Ready" if ready else "NotReady") + (",SchedulingDisabled" if fenced else ""),
        fenced=fenced,
        reason=_reason(node),
        work=[_job(pod) for pod in pods if _is_work(pod) and (every_pod or _asks_for_gpus(pod))],
        obstacle=driver_upgrade(node),
        responding=ready,
        shortfall=shortfall(node, expected_gpus),
        names=[name for name in dict.fromkeys(names) if name],
        tag=Tag.find(kubectl.annotations_of(node).get(TAG_ANNOTATION, "")),
    )


def _is_cordoned(node: Object) -> bool:
    return bool(node.get("spec", {}).get("unschedulable"))


def _cordoned_by(node: Object) -> list[str]:
    """An uncordon leaves our annotation behind, but the API server takes the field from all of its managers."""
    entries = node["metadata"].get("managedFields", ())
    return sorted(it["manager"] for it in entries if "f:unschedulable" in it.get("fieldsV1", {}).get("f:spec", {}))


def _own_reason(node: Object) -> str:
    return kubectl.annotations_of(node).get(ANNOTATION, "") if FIELD_MANAGER in _cordoned_by(node) else ""


def _reason(node: Object) -> str:
    if not _is_cordoned(node):
        return ""
    others = ", ".join(name for name in _cordoned_by(node) if name != FIELD_MANAGER)
    return _own_reason(node) or "cordoned by someone else" + (f" ({others})" if others else "")


def _claimed_fields(node: Object) -> list[Object]:
    """Setting a field to the value that it has gives no share in it, so an adopted cordon must be claimed."""
    entries = node["metadata"].get("managedFields", [])
    ours: Object = next((it for it in entries if it.get("manager") == FIELD_MANAGER), {})
    fields = {**ours.get("fieldsV1", {}), "f:spec": {"f:unschedulable": {}}}
    claim = {"manager": FIELD_MANAGER, "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    return [*(it for it in entries if it is not ours), {**ours, **claim, "fieldsV1": fields}]


def _require_unchanged(seen: Object, node: Object) -> None:
    """Heartbeats change a node all the time. Only these changes matter."""
    if _is_cordoned(seen) and not _is_cordoned(node):
        raise Stop(Reason.FENCE_LIFTED, "Someone has just uncordoned the node, so it is left alone. Ask them why.")
    if (_reason(seen), _cordoned_by(seen)) != (_reason(node), _cordoned_by(node)):
        raise Stop(Reason.FOREIGN_FENCE, f'The fence has just changed to "{_reason(node)}". Ask whoever changed it.')
    if (kubectl.uid(seen), driver_upgrade(seen)) != (kubectl.uid(node), driver_upgrade(node)):
        raise Stop(Reason.SCHEDULER_STATE, "The node has just been replaced, or its driver is changing. Run again.")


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


def _gpus(pod: Object) -> int:
    """Init containers run one at a time and hand their GPUs on, except sidecars, which keep them."""
    kept = peak = 0
    for container in pod["spec"].get("initContainers", ()):
        count = sum(gpu_counts(_resources(container)).values())
        peak = max(peak, kept + count)
        kept += count if container.get("restartPolicy") == "Always" else 0
    return max(peak, kept + sum(sum(gpu_counts(_resources(it)).values()) for it in pod["spec"]["containers"]))


def _job(pod: Object) -> Job:
    name = kubectl.full_name(pod)
    return Job(
        label=f"pod {name}",
        id=name,
        owner=pod["metadata"]["namespace"],
        gpus=_gpus(pod) or None,
        node_list=pod["spec"].get("nodeName", ""),
        key=kubectl.uid(pod),
        is_ending=kubectl.is_ending(pod),
    )


def _survives(batch_job: Object, losses: int) -> bool:
    """A Job counts an evicted pod as a failure, unless its policy says otherwise."""
    spec = batch_job["spec"]
    for rule in spec.get("podFailurePolicy", {}).get("rules", ()):
        conditions = [(it["type"], it.get("status", "True")) for it in rule.get("onPodConditions") or ()]
        if rule["action"] != "Ignore":
            return False
        if ("DisruptionTarget", "True") in conditions:
            return True
    failures = batch_job.get("status", {}).get("failed", 0) + losses
    return bool(failures <= spec.get("backoffLimitPerIndex", spec.get("backoffLimit", 0)))


def _selects(selector: Object | None, labels: dict[str, str]) -> bool:
    def holds(rule: Object) -> bool:
        found = labels.get(rule["key"]) in rule["values"] if rule.get("values") else rule["key"] in labels
        return found == (rule["operator"] in ("In", "Exists"))

    if selector is None:
        return False
    wanted: dict[str, str] = selector.get("matchLabels", {})
    return wanted.items() <= labels.items() and all(map(holds, selector.get("matchExpressions", ())))


class Kubernetes:
    effect = "cordoned in Kubernetes"

    def __init__(self, node: str, timeout: float, *, every_pod: bool, expected_gpus: int) -> None:
        self._kubectl = Kubectl(node, timeout)
        self._every_pod = every_pod
        self._expected_gpus = expected_gpus
        self._seen: Object | None = None

    def read(self) -> NodeState:
        self._seen = self._kubectl.node()
        pods = list(filter(_is_work, self._kubectl.pods()))
        state = parse(self._seen, pods, every_pod=self._every_pod, expected_gpus=self._expected_gpus)
        by_uid = {kubectl.uid(pod): pod for pod in pods}
        for job in state.work:
            job.why_lost = self._why_lost(by_uid[job.key], pods)
        return state

    def survey(self) -> dict[str, NodeState]:
        nodes = self._kubectl.get("nodes", "--show-managed-fields")["items"]
        return {node["metadata"]["name"]: parse(node, (), every_pod=False, expected_gpus=0) for node in nodes}

    def tag(self, tag: Tag) -> None:
        self._seen = self._kubectl.patch_node(
            self._seen or self._kubectl.node(),
            lambda _: {"metadata": {"annotations": {TAG_ANNOTATION: str(tag) or None}}},
        )

    def fence(self, reason: str) -> None:
        def cordon(node: Object) -> Object:
            metadata = {"annotations": {ANNOTATION: reason}, "managedFields": _claimed_fields(node)}
            return {"metadata": metadata, "spec": {"unschedulable": True}}

        self._change(cordon)

    def release(self) -> None:
        def uncordon(node: Object) -> Object:
            if _is_cordoned(node) and not _own_reason(node):
                raise Stop(Reason.FOREIGN_FENCE, f"The node is {_reason(node)}, so it stays cordoned. Ask them.")
            return {"metadata": {"annotations": {ANNOTATION: None}}, "spec": {"unschedulable": None}}

        self._change(uncordon)

    def reserve(self, seconds: float) -> bool:
        return False

    def unreserve(self) -> bool:
        return False

    def checkpoint(self, job: Job, signal: str) -> bool:
        return False

    def move(self, job: Job) -> str:
        """Evicts the pod, with its own grace period, if it is still on this node."""
        pods = (pod for pod in self._kubectl.pods() if kubectl.uid(pod) == job.key and not kubectl.is_ending(pod))
        return next(map(self._evict, pods), "")

    def _change(self, plan: Callable[[Object], Object]) -> None:
        seen = self._seen or self._kubectl.node()

        def guarded(node: Object) -> Object:
            _require_unchanged(seen, node)
            return plan(node)

        self._seen = self._kubectl.patch_node(seen, guarded)

    def _why_lost(self, pod: Object, neighbours: Sequence[Object]) -> str:
        """Empty if the pod would be started again."""
        owner = kubectl.controller(pod)
        if not owner:
            return "no controller would start it again"
        group, kind = owner["apiVersion"].rpartition("/")[0], owner["kind"]
        if group in ("", "apps") and kind in _REPLACING_CONTROLLERS:
            return ""
        if (group, kind) != ("batch", "Job"):
            return f"its {kind} {owner['name']} is not known to start it again"
        found = self._list("jobs.batch", pod, f"--field-selector=metadata.name={owner['name']}")
        losses = sum(kubectl.controller(it) == owner for it in neighbours)
        if any(kubectl.uid(it) == owner["uid"] and _survives(it, losses) for it in found):
            return ""
        return f"its Job {owner['name']} could fail for good instead of starting it again"

    def _evict(self, pod: Object) -> str:
        """Empty if the pod is on its way out."""
        failure = self._kubectl.evict(pod)
        if not failure:
            return ""
        if kubectl.refusal(failure) != "TooManyRequests" and "more than one PodDisruptionBudget" not in failure.errors:
            raise kubectl.unavailable(failure)
        # kubectl leaves out the part of the answer that names the budget.
        budgets = self._list("poddisruptionbudgets", pod)
        names = [
            it["metadata"]["name"] for it in budgets if _selects(it["spec"].get("selector"), kubectl.labels_of(pod))
        ]
        said = " ".join(failure.errors.split())[:400]
        if names and "disruptionbudget" in said.lower().replace(" ", ""):
            return f"the disruption budget {' and '.join(names)} does not allow its eviction"
        return f"its eviction was refused: {said}"

    def _list(self, kind: str, beside: Object, *options: str) -> list[Object]:
        return list(self._kubectl.get(kind, f"--namespace={beside['metadata']['namespace']}", *options)["items"])
