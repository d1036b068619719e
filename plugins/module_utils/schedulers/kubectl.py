"""One Kubernetes node, its taints and its pods, through kubectl."""

from __future__ import annotations

import json
import re
import tempfile
from datetime import datetime
from typing import Any, Callable, Dict

from ..base import host
from ..model.outcome import Reason, Stop

# An object as the API server gives it.
Object = Dict[str, Any]
FIELD_MANAGER = "gpu-runbooks"
_DNS_LABEL = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_NODE_NAME = re.compile(rf"(?=.{{1,253}}$){_DNS_LABEL}(?:\.{_DNS_LABEL})*")
_REFUSAL = re.compile(r"^Error from server \((\w+)\)", re.MULTILINE)
_ADVICE = "Check the cluster, KUBECONFIG, runbook_scheduler_host and runbook_scheduler_node."
_PATCH_TRIES = 5
CORDON = "node.kubernetes.io/unschedulable"
# DaemonSets do not tolerate it. None can be chosen that they do: the GPU Operator's tolerate only nvidia.com/gpu,
# as GPU work does, and Kubernetes removes those that it lets every DaemonSet tolerate.
RESERVATION = "gpu-runbooks/reserved"
# A site has new nodes register with it. The prefix tells the cluster autoscaler that it will be removed.
STARTUP = "startup-taint.cluster-autoscaler.kubernetes.io/gpu-runbooks"
_OBSTACLES = {
    "ToBeDeletedByClusterAutoscaler": "the cluster autoscaler is deleting it",
    "karpenter.sh/disrupted": "Karpenter is deleting it",
    "karpenter.sh/disruption": "Karpenter is deleting it",
    "cloud.google.com/impending-node-termination": "its cloud is about to end it",
    "node.kubernetes.io/out-of-service": "someone has declared it out of service",
}
# These follow the cordon and the Ready condition, a moment late.
_AUTOMATIC_TAINTS = (CORDON, "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def labels_of(item: Object) -> dict[str, str]:
    return item["metadata"].get("labels") or {}


def annotations_of(item: Object) -> dict[str, str]:
    return item["metadata"].get("annotations") or {}


def uid(item: Object) -> str:
    return str(item["metadata"]["uid"])


def seconds(stamp: str) -> float:
    return datetime.strptime(stamp, "%Y-%m-%dT%H:%M:%S%z").timestamp()


def managers(item: Object, *path: str) -> list[Object]:
    """The entries of managedFields that own a field."""

    def has_field(entry: Object) -> bool:
        fields = entry.get("fieldsV1", {})
        for name in path[:-1]:
            fields = fields.get(f"f:{name}", {})
        return f"f:{path[-1]}" in fields

    return list(filter(has_field, item["metadata"].get("managedFields", ())))


def readiness(item: Object) -> str:
    """The status of the condition Ready. A node's is Unknown once its kubelet has stopped reporting."""
    conditions = item.get("status", {}).get("conditions", ())
    return next((it["status"] for it in conditions if it["type"] == "Ready"), "Unknown")


def is_ready(item: Object) -> bool:
    return readiness(item) == "True"


def full_name(pod: Object) -> str:
    return "{namespace}/{name}".format_map(pod["metadata"])


def is_ending(pod: Object) -> bool:
    return bool(pod["metadata"].get("deletionTimestamp"))


def is_finished(pod: Object) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def controller(pod: Object) -> Object:
    """The reference to what manages the pod. Empty for a bare pod."""
    return next((it for it in pod["metadata"].get("ownerReferences", ()) if it.get("controller")), {})


def is_daemon(pod: Object) -> bool:
    return controller(pod).get("kind") == "DaemonSet"


def _taints(node: Object) -> list[Object]:
    return list(node.get("spec", {}).get("taints", ()))


def has_taint(node: Object, key: str) -> bool:
    return any(it["key"] == key for it in _taints(node))


def is_reserved(node: Object) -> bool:
    return has_taint(node, RESERVATION)


def with_reservation(node: Object) -> Object:
    """Part of a patch's spec. The list is replaced whole, so the patch must name the node's version."""
    return {} if is_reserved(node) else {"taints": [*_taints(node), {"key": RESERVATION, "effect": "NoSchedule"}]}


def without_taints(node: Object, *keys: str) -> Object:
    kept = [it for it in _taints(node) if it["key"] not in keys]
    return {"taints": kept} if kept != _taints(node) else {}


def taint_obstacle(node: Object) -> str | None:
    if node["metadata"].get("deletionTimestamp"):
        return "it is being deleted"
    keys = (it["key"] for it in _taints(node) if it["key"] in _OBSTACLES)
    return next((f"{_OBSTACLES[key]}: it has the taint {key}" for key in keys), None)


def taint_restrictions(node: Object) -> list[str]:
    return [
        f"the taint {it['key']}{'=' + it['value'] if it.get('value') else ''}:{it['effect']}"
        for it in _taints(node)
        if it["effect"] != "PreferNoSchedule" and it["key"] not in (RESERVATION, *_AUTOMATIC_TAINTS)
    ]


def tolerates_cordon(pod: Object) -> bool:
    return any(
        it.get("key", "") in ("", CORDON)
        and it.get("effect", "") in ("", "NoSchedule")
        and (it.get("operator") == "Exists" or not it.get("value"))
        for it in pod["spec"].get("tolerations", ())
    )


def refusal(command: host.Command) -> str:
    """The API server's reason for a failure, such as Conflict."""
    found = _REFUSAL.search(command.errors)
    return found[1] if found else ""


def unavailable(command: host.Command) -> Stop:
    return Stop(Reason.SCHEDULER_UNAVAILABLE, f"{command.complaint.rstrip('.')}. {_ADVICE}")


def get(timeout: float, *arguments: str) -> Object:
    return _parse_object(host.run(("kubectl", "get", *arguments, "--output=json"), timeout))


class Kubectl:
    def __init__(self, node: str, timeout: float) -> None:
        if not _NODE_NAME.fullmatch(node):
            raise Stop(Reason.BAD_SETTING, f"runbook_scheduler_node: {node!r} is not the name of one Kubernetes node.")
        self._node = node
        self._timeout = timeout

    def get(self, *arguments: str) -> Object:
        return get(self._timeout, *arguments)

    def node(self) -> Object:
        return self.get("node", self._node, "--show-managed-fields")

    def has_node(self, node: Object) -> bool:
        """A later machine of the same name is another node."""
        return uid(node) in map(uid, self.get("nodes", f"--field-selector=metadata.name={self._node}")["items"])

    def delete_node(self, node: Object) -> None:
        command = self._send(_uid_precondition(node), "delete", f"--raw=/api/v1/nodes/{self._node}", "--filename")
        if not command.ok and self.has_node(node):
            raise unavailable(command)

    def may(self, verb: str, *resource: str) -> bool:
        command = host.run(("kubectl", "auth", "can-i", verb, *resource, "--all-namespaces"), self._timeout)
        if not command.output.startswith(("yes", "no")):
            raise unavailable(command)
        return command.ok

    def pods(self) -> list[Object]:
        on_node = f"--field-selector=spec.nodeName={self._node}"
        return list(self.get("pods", "--all-namespaces", on_node, "--show-managed-fields")["items"])

    def find(self, kind: str, namespace: str, *options: str) -> list[Object]:
        return list(self.get(kind, f"--namespace={namespace}", *options)["items"])

    def patch_node(self, node: Object, plan: Callable[[Object], Object | None]) -> Object:
        """Applies plan(node) to that version of the node only, and plans again if there is a newer one."""
        argv = ("patch", "node", self._node, "--type=merge", f"--field-manager={FIELD_MANAGER}")
        for _ in range(_PATCH_TRIES):
            patch = plan(node)
            if not patch:
                return node
            patch.setdefault("metadata", {})["resourceVersion"] = node["metadata"]["resourceVersion"]
            command = self._send(patch, *argv, "--output=json", "--show-managed-fields", "--patch-file")
            if refusal(command) != "Conflict":
                return _parse_object(command)
            node = self.node()
        raise unavailable(command)

    def evict(self, pod: Object) -> host.Command | None:
        """Evict a pod. Returns the failed command, or None if the pod is terminating or gone."""
        metadata = {key: pod["metadata"][key] for key in ("namespace", "name")}
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": metadata,
            "deleteOptions": _uid_precondition(pod),
        }
        return self._failure(pod, self._send(eviction, "create", f"--raw={_address(pod)}/eviction", "--filename"))

    def delete(self, pod: Object) -> None:
        """Delete a pod, with its own grace period."""
        failure = self._failure(
            pod, self._send(_uid_precondition(pod), "delete", f"--raw={_address(pod)}", "--filename")
        )
        if failure:
            raise unavailable(failure)

    def _failure(self, pod: Object, command: host.Command) -> host.Command | None:
        # A proxy in front of the API server can say NotFound too.
        gone = refusal(command) in ("NotFound", "Conflict") and uid(pod) not in map(uid, self.pods())
        return None if command.ok or gone else command

    def _send(self, body: Object, *arguments: str) -> host.Command:
        """The last argument is the option that takes the body's file."""
        try:
            with tempfile.NamedTemporaryFile("w", prefix="gpu-runbooks-", suffix=".json") as file:
                json.dump(body, file)
                file.flush()
                return host.run(("kubectl", *arguments, file.name), self._timeout)
        except OSError as error:
            advice = "Check the temporary folder on runbook_scheduler_host."
            raise Stop(Reason.SCHEDULER_UNAVAILABLE, f"Could not write kubectl's request: {error}. {advice}") from None


def _address(pod: Object) -> str:
    return "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])


def _uid_precondition(pod: Object) -> Object:
    """A pod of the same name may by now be running on another node."""
    return {"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": uid(pod)}}


def _parse_object(command: host.Command) -> Object:
    if not command.ok:
        raise unavailable(command)
    try:
        answer = json.loads(command.output)
    except ValueError:
        answer = None
    if not isinstance(answer, dict) or "metadata" not in answer:
        raise Stop(Reason.SCHEDULER_UNAVAILABLE, f"`{' '.join(command.argv)}` gave no Kubernetes object. {_ADVICE}")
    return answer
