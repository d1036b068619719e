"""The Kubernetes scheduler client. The fence is a cordon, and its reason is an annotation.

A new node's startup taint counts as a fence of ours, so the node is released only after validation.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any, Callable

from ..base import host
from ..model.job import Job
from ..model.marker import Marker
from ..model.outcome import Reason, Stop
from . import gpu_operator, kubectl
from . import kubernetes_work as work
from .kubectl import FIELD_MANAGER, Kubectl, Object, annotations_of
from .scheduler import NodeState, Tag

ANNOTATION = "gpu-runbooks/fence"
TAG_ANNOTATION = "gpu-runbooks/spares"
_PROTECTIONS = {
    "cluster-autoscaler.kubernetes.io/scale-down-disabled": "gpu-runbooks/saved-scale-down-disabled",
    "karpenter.sh/do-not-disrupt": "gpu-runbooks/saved-do-not-disrupt",
}
_PERMISSIONS = {"cordon nodes": ("patch", "nodes"), "evict pods": ("create", "pods", "--subresource=eviction")}
# A saved value gets the prefix, to tell an empty value from an unset one.
_WAS, _UNSET = "was:", "unset"
_NEW_NODE = str(Marker("new", "0", "repairing", "a new machine that has not been validated"))


def parse(node: Object, expected_gpus: int = 0) -> NodeState:
    """The node's state, without its pods."""
    ready = kubectl.is_ready(node)
    addresses = (it["address"] for it in node.get("status", {}).get("addresses", ()) if it["type"] == "Hostname")
    names = (node["metadata"]["name"], kubectl.labels_of(node).get("kubernetes.io/hostname"), *addresses)
    return NodeState(
        state=("Ready" if ready else "NotReady") + (",SchedulingDisabled" if _is_cordoned(node) else ""),
        fenced=_is_cordoned(node) or _is_new(node),
        reason=_reason(node),
        obstacle=_obstacle(node),
        responding=ready,
        is_heard=kubectl.readiness(node) != "Unknown",
        shortfall=gpu_operator.shortfall(node, expected_gpus),
        names=[name for name in dict.fromkeys(names) if name],
        tag=Tag.find(annotations_of(node).get(TAG_ANNOTATION, "")),
        gpus=gpu_operator.whole_gpus(node),
        restrictions=kubectl.taint_restrictions(node),
        is_reserved=kubectl.is_reserved(node),
        leftover=_leftover(node),
    )


def _is_new(node: Object) -> bool:
    """A node that a run has cordoned keeps its annotation, so a person's uncordon still cancels that run."""
    return kubectl.has_taint(node, kubectl.STARTUP) and ANNOTATION not in annotations_of(node)


def _obstacle(node: Object) -> str | None:
    return kubectl.taint_obstacle(node) or gpu_operator.driver_upgrade(node)


def _leftover(node: Object) -> str:
    """Describe a taint or paused pods that a run left on an uncordoned node. Neither expires by itself."""
    marks = {
        f"tainted {kubectl.RESERVATION}": kubectl.is_reserved(node),
        f"tainted {kubectl.STARTUP}": kubectl.has_taint(node, kubectl.STARTUP) and not _is_new(node),
        "with the GPU Operator's pods paused": gpu_operator.is_paused(node),
    }
    left = " and ".join(mark for mark, is_there in marks.items() if is_there)
    return f"uncordoned, but a run left it {left}; run return_to_service" if left and not _is_cordoned(node) else ""


def _is_karpenters(node: Object) -> bool:
    return "karpenter.sh/termination" in node["metadata"].get("finalizers", ())


def _is_cordoned(node: Object) -> bool:
    return bool(node.get("spec", {}).get("unschedulable"))


def _cordons(node: Object) -> list[Object]:
    """An uncordon leaves our annotation behind, but the API server takes the field from all of its managers."""
    return kubectl.managers(node, "spec", "unschedulable")


def _cordoned_by(node: Object) -> list[str]:
    return sorted(it["manager"] for it in _cordons(node))


def _is_applied(cordon: Object) -> bool:
    """Only a server-side apply gets a share in a cordon that is already there. Any other manager came before us."""
    return cordon.get("operation") == "Apply"


def _own_reason(node: Object) -> str:
    is_ours = FIELD_MANAGER in _cordoned_by(node) and not any(map(_is_applied, _cordons(node)))
    return annotations_of(node).get(ANNOTATION, "") if is_ours else ""


def _reason(node: Object) -> str:
    if not _is_cordoned(node):
        return _NEW_NODE if _is_new(node) else ""
    others = ", ".join(name for name in _cordoned_by(node) if name != FIELD_MANAGER)
    return _own_reason(node) or "cordoned by someone else" + (f" ({others})" if others else "")


def _who_and_since(node: Object) -> dict[str, Any]:
    """Kubernetes records the program that cordoned a node, and not the person."""
    if _is_cordoned(node):
        stamps = [it.get("time") for it in _cordons(node)]
    else:
        conditions = () if kubectl.is_ready(node) else node.get("status", {}).get("conditions", ())
        stamps = [it.get("lastTransitionTime") for it in conditions if it["type"] == "Ready"]
    return {
        "fenced_by": ", ".join(_cordoned_by(node)),
        "since": min(map(kubectl.seconds, filter(None, stamps)), default=0),
    }


def _claimed_fields(node: Object) -> list[Object]:
    """Setting a field to the value that it has gives no share in it, so an adopted cordon must be claimed.

    One that was applied is taken from its manager, so that it shows if that manager applies it again.
    """

    def with_cordon(entry: Object, *, has_it: bool) -> Object:
        fields = entry.get("fieldsV1", {})
        spec = {name: it for name, it in fields.get("f:spec", {}).items() if name != "f:unschedulable"}
        spec.update({"f:unschedulable": {}} if has_it else {})
        others = {name: it for name, it in fields.items() if name != "f:spec"}
        return {**entry, "fieldsV1": {**others, **({"f:spec": spec} if spec else {})}}

    entries = node["metadata"].get("managedFields", [])
    ours: Object = next((it for it in entries if it.get("manager") == FIELD_MANAGER), {})
    claim = {"manager": FIELD_MANAGER, "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    theirs = [with_cordon(it, has_it=False) if _is_applied(it) else it for it in entries if it is not ours]
    return [*theirs, with_cordon({**ours, **claim}, has_it=True)]


def _block_scale_down(node: Object) -> dict[str, str]:
    """The annotations to set. Each one that is changed has the site's value saved beside it."""
    found, changes = annotations_of(node), {}
    for name, saved in _PROTECTIONS.items():
        if found.get(name) != "true":
            changes.update({name: "true", saved: _WAS + found[name] if name in found else _UNSET})
    return changes


def _restore_scale_down(node: Object) -> dict[str, str | None]:
    """The annotations to set or remove. One that the site has written since is left as it is."""
    found = annotations_of(node)
    changes: dict[str, str | None] = {}
    for name, saved in _PROTECTIONS.items():
        if saved in found:
            changes[saved] = None
            writers = {it["manager"] for it in kubectl.managers(node, "metadata", "annotations", name)}
            if found.get(name) == "true" and writers <= {FIELD_MANAGER}:
                changes[name] = found[saved][len(_WAS) :] if found[saved].startswith(_WAS) else None
    return changes


def _cleanup_patch(node: Object, *more_taints: str) -> Object:
    """The patch that takes away all that came with our cordon."""
    annotations = {**_restore_scale_down(node), ANNOTATION: None}
    metadata = {"annotations": annotations, "labels": gpu_operator.unpaused(node)}
    return {"metadata": metadata, "spec": kubectl.without_taints(node, kubectl.RESERVATION, *more_taints)}


def _require_unchanged(previous: Object, node: Object) -> None:
    """Raise Stop if the cordon, its owner or the node itself changed. Heartbeats change other fields all the time."""
    if _is_cordoned(previous) and not _is_cordoned(node):
        raise Stop(Reason.FENCE_LIFTED, "Someone has just uncordoned the node, so it is left alone. Ask them why.")
    if (_reason(previous), _cordoned_by(previous)) != (_reason(node), _cordoned_by(node)):
        raise Stop(Reason.FOREIGN_FENCE, f'The fence has just changed to "{_reason(node)}". Ask whoever changed it.')
    if (kubectl.uid(previous), _obstacle(previous)) != (kubectl.uid(node), _obstacle(node)):
        why = _obstacle(node) or _obstacle(previous) or "it has been replaced"
        raise Stop(Reason.SCHEDULER_STATE, f"The node has just changed ({why}). Run again.")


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
        self._last_read: Object | None = None

    def read(self) -> NodeState:
        self._last_read = self._kubectl.node()
        # The pods of one Job ask the same questions.
        find = lru_cache(maxsize=None)(self._kubectl.find)
        jobs = work.jobs(self._last_read, self._kubectl.pods(), find, every_pod=self._every_pod)
        return replace(parse(self._last_read, self._expected_gpus), work=jobs)

    def missing_permission(self) -> str:
        denied = [what for what, request in _PERMISSIONS.items() if not self._kubectl.may(*request)]
        return f"Kubernetes does not let this user {' or '.join(denied)}. Extend its ClusterRole." if denied else ""

    def last_reason(self) -> str:
        """An uncordon leaves the annotation."""
        return annotations_of(self._kubectl.node()).get(ANNOTATION, "")

    def survey(self) -> dict[str, NodeState]:
        nodes = self._kubectl.get("nodes", "--show-managed-fields")["items"]
        return {it["metadata"]["name"]: replace(parse(it), **_who_and_since(it)) for it in nodes}

    def nodes_with_gpu_work(self) -> set[str]:
        pods = self._kubectl.get("pods", "--all-namespaces", "--field-selector=status.phase=Running")["items"]
        return {it["spec"].get("nodeName") for it in pods if work.is_gpu_work(it)}

    def tag(self, tag: Tag) -> None:
        self._last_read = self._kubectl.patch_node(
            self._last_read or self._kubectl.node(),
            lambda _: {"metadata": {"annotations": {TAG_ANNOTATION: str(tag) or None}}},
        )

    def fence(self, reason: str) -> None:
        def cordon(node: Object) -> Object:
            annotations = {ANNOTATION: reason, **_block_scale_down(node)}
            metadata = {"annotations": annotations, "managedFields": _claimed_fields(node)}
            return {"metadata": metadata, "spec": {"unschedulable": True}}

        self._change(cordon)

    def release(self) -> None:
        def uncordon(node: Object) -> Object:
            if _is_cordoned(node) and not _own_reason(node):
                raise Stop(Reason.FOREIGN_FENCE, f"The node is {_reason(node)}, so it stays cordoned. Ask them.")
            patch = _cleanup_patch(node, kubectl.STARTUP)
            patch["spec"]["unschedulable"] = None
            return patch

        self._change(uncordon)

    def reserve(self, seconds: float) -> bool:
        """A taint, which lasts until it is removed."""

        def taint(node: Object) -> Object | None:
            return None if kubectl.is_reserved(node) else {"spec": kubectl.with_reservation(node)}

        self._kubectl.patch_node(self._kubectl.node(), taint)
        return True

    def unreserve(self) -> bool:
        """A node that a person has uncordoned will get no release, so it loses our other marks too."""

        def untaint(node: Object) -> Object | None:
            if not _is_cordoned(node) and (_leftover(node) or _restore_scale_down(node)):
                return _cleanup_patch(node)
            return {"spec": kubectl.without_taints(node, kubectl.RESERVATION)} if kubectl.is_reserved(node) else None

        node = self._kubectl.node()
        self._kubectl.patch_node(node, untaint)
        return untaint(node) is not None

    def checkpoint(self, job: Job, signal: str) -> bool:
        return False

    def move(self, job: Job) -> str:
        """Evicts the pod, with its own grace period, if it is still on this node."""
        pods = (pod for pod in self._kubectl.pods() if kubectl.uid(pod) == job.key and not kubectl.is_ending(pod))
        return next(map(self._evict, pods), "")

    def require_replaceable(self) -> None:
        if _is_karpenters(self._kubectl.node()) and not self._kubectl.may("delete", "nodes"):
            advice = "Extend its ClusterRole; the Helm chart has rbac.deleteNodes."
            raise Stop(Reason.NO_PROVIDER, f"Karpenter needs the node deleted, and this user may not. {advice}")

    def hand_back(self, seconds: float) -> None:
        """Let the autoscaler remove the cordoned node. Karpenter ends the machine when its node is deleted."""
        self._change(lambda node: {"metadata": {"annotations": _restore_scale_down(node)}})
        node = self._last_read or self._kubectl.node()
        if _is_karpenters(node):
            self._kubectl.delete_node(node)
        if host.poll(lambda: self._kubectl.has_node(node), lambda is_there: not is_there, seconds):
            advice = "Check its minimum size and its log, and run replace_node again."
            raise Stop(Reason.PROVIDER_FAILED, f"The autoscaler has not removed the node after {seconds:g} s. {advice}")

    def _change(self, plan: Callable[[Object], Object]) -> None:
        previous = self._last_read or self._kubectl.node()

        def guarded(node: Object) -> Object:
            _require_unchanged(previous, node)
            return plan(node)

        self._last_read = self._kubectl.patch_node(previous, guarded)

    def _evict(self, pod: Object) -> str:
        """Evict a pod. Returns why that was refused, or an empty string."""
        failure = self._kubectl.evict(pod)
        if not failure:
            return ""
        if kubectl.refusal(failure) != "TooManyRequests" and "more than one PodDisruptionBudget" not in failure.errors:
            raise kubectl.unavailable(failure)
        # kubectl leaves out the part of the answer that names the budget.
        budgets = self._kubectl.find("poddisruptionbudgets", pod["metadata"]["namespace"])
        names = [
            it["metadata"]["name"] for it in budgets if _selects(it["spec"].get("selector"), kubectl.labels_of(pod))
        ]
        error = " ".join(failure.errors.split())[:400]
        if names and "disruptionbudget" in error.lower().replace(" ", ""):
            return f"the disruption budget {' and '.join(names)} does not allow its eviction"
        return f"its eviction was refused: {error}"
