"""A node's taints: our reservation, and what those of others mean."""

from __future__ import annotations

from .kubectl import Object

CORDON = "node.kubernetes.io/unschedulable"
# DaemonSets do not tolerate it. None can be chosen that they do: the GPU Operator's tolerate only nvidia.com/gpu,
# as GPU work does, and Kubernetes removes those that it lets every DaemonSet tolerate.
RESERVATION = "gpu-runbooks/reserved"

_OBSTACLES = {
    "ToBeDeletedByClusterAutoscaler": "the cluster autoscaler is deleting it",
    "karpenter.sh/disrupted": "Karpenter is deleting it",
    "karpenter.sh/disruption": "Karpenter is deleting it",
    "cloud.google.com/impending-node-termination": "its cloud is about to end it",
    "node.kubernetes.io/out-of-service": "someone has declared it out of service",
}
# These follow the cordon and the Ready condition, a moment late.
_ECHOES = (CORDON, "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def _taints(node: Object) -> list[Object]:
    return list(node.get("spec", {}).get("taints", ()))


def is_reserved(node: Object) -> bool:
    return any(it["key"] == RESERVATION for it in _taints(node))


def with_reservation(node: Object) -> Object:
    """Part of a patch's spec. The list is replaced whole, so the patch must name the node's version."""
    return {} if is_reserved(node) else {"taints": [*_taints(node), {"key": RESERVATION, "effect": "NoSchedule"}]}


def without_reservation(node: Object) -> Object:
    return {"taints": [it for it in _taints(node) if it["key"] != RESERVATION]} if is_reserved(node) else {}


def obstacle(node: Object) -> str | None:
    if node["metadata"].get("deletionTimestamp"):
        return "it is being deleted"
    keys = (it["key"] for it in _taints(node) if it["key"] in _OBSTACLES)
    return next((f"{_OBSTACLES[key]}: it has the taint {key}" for key in keys), None)


def restrictions(node: Object) -> list[str]:
    return [
        f"the taint {it['key']}{'=' + it['value'] if it.get('value') else ''}:{it['effect']}"
        for it in _taints(node)
        if it["effect"] != "PreferNoSchedule" and it["key"] not in (RESERVATION, *_ECHOES)
    ]


def tolerates_cordon(pod: Object) -> bool:
    return any(
        it.get("key", "") in ("", CORDON)
        and it.get("effect", "") in ("", "NoSchedule")
        and (it.get("operator") == "Exists" or not it.get("value"))
        for it in pod["spec"].get("tolerations", ())
    )
