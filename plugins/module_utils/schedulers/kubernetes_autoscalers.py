"""A fenced node is empty, so an autoscaler would delete it. These annotations forbid that."""

from __future__ import annotations

from .kubectl import FIELD_MANAGER, Object, annotations_of, managers

_PROTECTIONS = {
    "cluster-autoscaler.kubernetes.io/scale-down-disabled": "gpu-runbooks/saved-scale-down-disabled",
    "karpenter.sh/do-not-disrupt": "gpu-runbooks/saved-do-not-disrupt",
}
# A saved value follows this, which tells an empty one from none.
_WAS, _UNSET = "was:", "unset"


def protect(node: Object) -> dict[str, str]:
    """The annotations to set. Each one that is changed has the site's value saved beside it."""
    found, changes = annotations_of(node), {}
    for name, saved in _PROTECTIONS.items():
        if found.get(name) != "true":
            changes.update({name: "true", saved: _WAS + found[name] if name in found else _UNSET})
    return changes


def restore(node: Object) -> dict[str, str | None]:
    """The annotations to set or remove. One that the site has written since is left as it is."""
    found = annotations_of(node)
    changes: dict[str, str | None] = {}
    for name, saved in _PROTECTIONS.items():
        if saved in found:
            changes[saved] = None
            writers = {it["manager"] for it in managers(node, "metadata", "annotations", name)}
            if found.get(name) == "true" and writers <= {FIELD_MANAGER}:
                changes[name] = found[saved][len(_WAS) :] if found[saved].startswith(_WAS) else None
    return changes
