"""NVIDIA's GPU Operator and device plugin on one Kubernetes node."""

from __future__ import annotations

import re
from typing import Sequence

from ..base import host
from ..model.outcome import Reason, Stop
from .kubectl import (
    RESERVATION,
    Kubectl,
    Object,
    annotations_of,
    full_name,
    is_daemon,
    is_ending,
    is_finished,
    is_ready,
    is_reserved,
    labels_of,
    uid,
    without_taints,
)

PAUSED = "paused-by-gpu-runbooks"

_GPU = "nvidia.com/gpu"
_DEPLOY = "nvidia.com/gpu.deploy."
_UPGRADE_STATE = "nvidia.com/gpu-driver-upgrade-state"
# Paused in this order: pods that hold claims cannot end without the DRA driver.
_GPU_HOLDERS = (
    (
        *("device-plugin", "gpu-feature-discovery", "dcgm", "dcgm-exporter", "mig-manager", "nvsm", "client"),
        *("operator-validator", "dcgm-dra", "dcgm-exporter-dra", "dra-validator"),
    ),
    ("dra-driver",),
)
# Not by label: NVIDIA's chart gives the plugin's labels to other pods too.
_PLUGIN_CONTAINERS = ("nvidia-device-plugin-ctr", "nvidia-gpu-device-plugin")
_QUANTITY = re.compile(r"(\d+)(k?)")


def gpu_counts(resources: dict[str, str]) -> dict[str, int]:
    """Whole, shared and MIG devices by resource name. Network cards are under nvidia.com/ too."""
    return {
        name: int(found[1]) * (1000 if found[2] else 1)
        for name, quantity in resources.items()
        if name.startswith(("nvidia.com/gpu", "nvidia.com/mig-")) and (found := _QUANTITY.fullmatch(quantity))
    }


def _label(node: Object, name: str) -> int:
    """A number from GPU feature discovery, or 0."""
    value = labels_of(node).get(f"{_GPU}.{name}", "")
    return int(value) if value.isdigit() else 0


def _is_sliced(node: Object) -> bool:
    """Under the MIG strategy `single`, the plain resource and its count are slices."""
    return "-MIG-" in labels_of(node).get(f"{_GPU}.product", "")


def _counts(node: Object, kind: str) -> dict[str, int]:
    return gpu_counts(node.get("status", {}).get(kind, {}))


def _unshared(node: Object, counts: dict[str, int]) -> int:
    """The GPUs behind the replicas, which have the plain name unless renameByDefault is on."""
    return (counts.get(f"{_GPU}.shared") or counts.get(_GPU, 0)) // max(_label(node, "replicas"), 1)


def is_whole(node: Object, resource: str) -> bool:
    return resource == _GPU and not _is_sliced(node) and _label(node, "replicas") <= 1


def whole_gpus(node: Object) -> int:
    """0 without GPU feature discovery: the capacity alone may be slices or replicas."""
    labelled = 0 if _is_sliced(node) else _label(node, "count")
    # The capacity keeps a GPU that is lost. Twice as much is sharing that the labels have yet to show.
    registered = _unshared(node, _counts(node, "capacity"))
    return registered if labelled < registered < 2 * labelled else labelled


def shortfall(node: Object, expected_gpus: int = 0) -> str | None:
    offered = _counts(node, "allocatable")
    if is_paused(node):
        return "the GPU Operator's pods are still paused"
    for name, count in sorted(_counts(node, "capacity").items()):
        if offered.get(name, 0) < count:
            return f"{offered.get(name, 0)} of {count} {name} are allocatable"
    # A name that is no longer in use stays in the status, at zero.
    in_use = {name for name, count in offered.items() if count}
    if not in_use:
        return "no GPU is allocatable"
    # Slices cannot be compared with a number of boards.
    if not expected_gpus or _is_sliced(node) or not in_use <= {_GPU, f"{_GPU}.shared"}:
        return None
    found = _unshared(node, offered)
    if found < expected_gpus:
        return f"{found} of the expected {expected_gpus} GPUs are allocatable"
    # No label says how many replicas a GPU has, but each has as many as the others.
    is_shared = found >= 2 * expected_gpus or f"{_GPU}.shared" in in_use
    if is_shared and not _label(node, "replicas") and found % expected_gpus:
        return f"{found} replicas are allocatable, which cannot come from the expected {expected_gpus} GPUs"
    return None


def is_paused(node: Object) -> bool:
    return any(PAUSED in value for value in _operands(node).values())


def unpaused(node: Object) -> dict[str, str]:
    """The labels to set, so that the pods that only we have paused start again."""
    return {_DEPLOY + name: "true" for name, value in _operands(node).items() if value == PAUSED}


def driver_upgrade(node: Object) -> str | None:
    """What the operator is doing to the node's driver. It cordons and uncordons as it goes."""
    state = labels_of(node).get(_UPGRADE_STATE, "")
    skipped = state == "upgrade-required" and labels_of(node).get("nvidia.com/gpu-driver-upgrade.skip") == "true"
    if state not in ("", "upgrade-done") and not skipped:
        return f"the GPU Operator's driver upgrade is at {state}"
    if any("paused-for-driver-upgrade" in value for value in _operands(node).values()):
        return "the GPU Operator is replacing the driver"
    return None


class GpuOperator:
    """Each change returns whether it changed anything, or in check mode would have."""

    def __init__(self, node: str, timeout: float) -> None:
        self._kubectl = Kubectl(node, timeout)
        self._timeout = timeout

    def pause(self, check_mode: bool = False) -> bool:
        """Remove the operator's pods that hold GPUs from the node."""
        changed = False
        for operands in _GPU_HOLDERS:
            changed |= self._relabel(operands, "true", PAUSED, check_mode)
            if not check_mode:
                self._await_exit(operands)
        return changed

    def untaint(self, old_boot: str | None = None, check_mode: bool = False) -> bool:
        """Remove the reservation's taint, which keeps DaemonSets off.

        Before a restart, wait for the node to go down.
        """

        def is_still_up(node: Object) -> bool:
            return is_ready(node) and node["status"].get("nodeInfo", {}).get("bootID") == old_boot

        node = self._kubectl.node()
        if check_mode or not is_reserved(node):
            return is_reserved(node)
        if old_boot:
            node = host.poll(self._kubectl.node, lambda it: not is_still_up(it), self._timeout)
        self._kubectl.patch_node(
            node, lambda it: {"spec": without_taints(it, RESERVATION)} if is_reserved(it) else None
        )
        return True

    def resume(self, check_mode: bool = False) -> bool:
        """Start the paused pods again. The node's labels record which those are."""
        changed = self.untaint(check_mode=check_mode)
        node = self._kubectl.node()
        if not _operands(node):
            return (bool(shortfall(node)) and self._restart_device_plugin(check_mode)) or changed
        changed |= self._relabel(list(_operands(node)), PAUSED, "true", check_mode)
        # NVIDIA's managers append their own pause to ours, and later write back the value that they first saw.
        held = [name for name, value in _operands(node).items() if PAUSED in value and value != PAUSED]
        if held:
            advice = "Run again when it has finished."
            raise Stop(Reason.RESTORE_FAILED, f"The GPU Operator has also paused {', '.join(held)}. {advice}")
        return changed

    def manages_driver(self) -> bool:
        node = self._kubectl.node()
        # The label alone does not show that there is a driver pod. The upgrade state outlasts a gap between two.
        return _operands(node).get("driver") == "true" and (_UPGRADE_STATE in labels_of(node) or bool(self._drivers()))

    def driver_lifts_cordon(self) -> bool:
        """Whether a driver pod uncordons the node as it starts, whoever cordoned it. One starts at each boot too."""
        if annotations_of(self._kubectl.node()).get("nvidia.com/gpu-driver-upgrade-enabled") == "true":
            return False
        return any(map(_uncordons, self._drivers()))

    def restart_driver(self, wait: float, check_mode: bool = False) -> bool:
        if not self.manages_driver():
            return False
        self.require_safe_restart()
        if check_mode:
            return True
        old = self._drivers()
        for pod in old:
            if not is_ending(pod):
                self._kubectl.delete(pod)
        self.untaint()

        def replaced(pods: list[Object]) -> bool:
            return bool(pods) and all(uid(it) not in map(uid, old) and is_ready(it) for it in pods)

        pods = host.poll(self._drivers, replaced, wait)
        if not replaced(pods):
            advice = f"Read the logs of {_names(pods)}." if pods else "Check the driver's DaemonSet."
            raise Stop(Reason.RESTORE_FAILED, f"No new driver pod was Ready after {wait:g} s. {advice}")
        return True

    def require_safe_restart(self) -> None:
        node = self._kubectl.node()
        if upgrade := driver_upgrade(node):
            raise Stop(Reason.SCHEDULER_STATE, f"The driver pod is left alone: {upgrade}. Run again when that is over.")
        if node["spec"].get("unschedulable") and self.driver_lifts_cordon():
            advice = (
                "Turn on the GPU Operator's driver.upgradePolicy.autoUpgrade, "
                "or set its driver manager's ENABLE_GPU_POD_EVICTION and ENABLE_AUTO_DRAIN to false."
            )
            raise Stop(Reason.PREPARE_FAILED, f"A new driver pod would uncordon the node before validation. {advice}")

    def _relabel(self, operands: Sequence[str], old: str, new: str, check_mode: bool) -> bool:
        def plan(node: Object) -> Object | None:
            changes = {_DEPLOY + name: new for name in operands if _operands(node).get(name) == old}
            return {"metadata": {"labels": changes}} if changes else None

        node = self._kubectl.node()
        if not check_mode:
            self._kubectl.patch_node(node, plan)
        return plan(node) is not None

    def _await_exit(self, operands: Sequence[str]) -> None:
        found = _operands(self._kubectl.node())
        paused = {_DEPLOY + name for name in operands if PAUSED in found.get(name, "")}

        def staying() -> list[Object]:
            return [pod for pod in self._daemons() if paused.intersection(pod["spec"].get("nodeSelector", ()))]

        if paused and (pods := host.poll(staying, lambda left: not left, self._timeout)):
            late = f"Still on the node {self._timeout:g} s after being paused"
            raise Stop(Reason.PREPARE_FAILED, f"{late}: {_names(pods)}. Find out what keeps them from ending.")

    def _restart_device_plugin(self, check_mode: bool) -> bool:
        """Restart the device plugin, which never offers a GPU again once it is unhealthy.

        One that is starting is left.
        """
        plugins = [
            pod
            for pod in self._daemons()
            if any(it["name"] in _PLUGIN_CONTAINERS for it in pod["spec"]["containers"])
            and is_ready(pod)
            and not is_ending(pod)
        ]
        if not check_mode:
            for pod in plugins:
                self._kubectl.delete(pod)
        return bool(plugins)

    def _drivers(self) -> list[Object]:
        return [
            pod
            for pod in self._daemons()
            if labels_of(pod).get("app.kubernetes.io/component") == "nvidia-driver"
            or labels_of(pod).get("app") == "nvidia-driver-daemonset"
        ]

    def _daemons(self) -> list[Object]:
        return [pod for pod in self._kubectl.pods() if is_daemon(pod) and not is_finished(pod)]


def _operands(node: Object) -> dict[str, str]:
    return {name[len(_DEPLOY) :]: value for name, value in labels_of(node).items() if name.startswith(_DEPLOY)}


def _uncordons(driver: Object) -> bool:
    for container in driver["spec"].get("initContainers", ()):
        if container["name"] == "k8s-driver-manager":
            variables = {it["name"]: it.get("value", "").lower() for it in container.get("env", ())}
            # Both are on where they are not set.
            return any(variables.get(it) != "false" for it in ("ENABLE_GPU_POD_EVICTION", "ENABLE_AUTO_DRAIN"))
    return False


def _names(pods: list[Object]) -> str:
    return ", ".join(map(full_name, pods))
