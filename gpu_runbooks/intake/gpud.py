"""One state of gpud's answer to GET /v1/states, read as a signal."""

from __future__ import annotations

import re
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ansible_collections.gpu.runbooks.plugins.module_utils.evidence import pci

from .. import documents
from ..errors import BadInput
from ..model.signal import MAX_DETAIL, Fault, Signal
from . import entry
from .entry import NodeResolver, ParsedSignal

_GPU_PREFIX = "accelerator-nvidia-"
# The other components that watch what an inspection can confirm.
_OF_THE_NODE = {"disk": Fault.DISK, "memory": Fault.MEMORY, "nfs": Fault.FILESYSTEM, "pci": Fault.PCIE}
_OF_THE_NODE |= dict.fromkeys(("cpu", "os"), Fault.HOST)
# These have the prefix, but watch the node's set-up.
_SET_UP = ("peermem", "nccl", "bad-envs", "gsp-firmware", "persistence-mode")
_NO_ACTION = "IGNORE_NO_ACTION_REQUIRED"
_UUID = re.compile(r"GPU-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PCI = re.compile(r"\b[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\b", re.IGNORECASE | re.ASCII)
# Matched against "component: reason". Any component can be the one to find a GPU gone, or fail to read it.
_FAULTS = (
    (r"^infiniband:", Fault.NETWORK),
    (r"^error-sxid:", Fault.SXID),
    (r"^error-xid:", Fault.XID),
    (r"GPU lost|gpu count mismatch \(", Fault.GPU_LOST),
    (r"^[\w-]+: (error |NVML init|GPU requires reset)", Fault.UNKNOWN),
    (r"row remapping failed|qualifies for RMA", Fault.REMAP_FAILURE),
    (r"pending row remapping", Fault.REMAP_PENDING),
    (r"^temperature:", Fault.THERMAL),
    (r"^nvlink:", Fault.NVLINK),
    (r"^fabric-manager:", Fault.FABRIC),
)


class Suggested(BaseModel):
    repair_actions: list[str] | None = Field(None, max_length=100)


class State(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    component: str = Field(max_length=200)
    health: Literal["Healthy", "Degraded", "Unhealthy", "Initializing"] | None = None
    # Until gpud 0.4 this was all that there was, and it was left out when false.
    healthy: bool = False
    # The time of the last check. Only its presence is used, as the sign of a newer gpud.
    time: Any = None
    reason: str | None = None
    error: str | None = None
    suggested_actions: Suggested | None = None

    @property
    def text(self) -> str:
        return "; ".join(filter(None, (self.reason, self.error)))[:MAX_DETAIL]

    @property
    def advice(self) -> str:
        actions = self.suggested_actions.repair_actions if self.suggested_actions else None
        return ", ".join(action for action in actions or () if action != _NO_ACTION)

    @property
    def reason_to_ignore(self) -> str | None:
        is_nvidias = self.component.startswith(_GPU_PREFIX) and self.component.removeprefix(_GPU_PREFIX) not in _SET_UP
        if not (is_nvidias or self.component in _OF_THE_NODE):
            return f"{self.component} is not about the hardware's health"
        if self.health == "Healthy" or (self.healthy and not self.health):
            return f"{self.component} is healthy"
        if self.health == "Degraded" and not self.advice:
            return f"{self.component} is only degraded and recommends nothing"
        is_old_and_unhealthy = self.text and "time" not in self.model_fields_set
        if self.health == "Initializing" or not (self.health or is_old_and_unhealthy):
            return f"{self.component} has no result yet"
        return None

    def parse(self, nodes: NodeResolver) -> ParsedSignal:
        said = f"{self.component.removeprefix(_GPU_PREFIX)}: {self.text}"
        fault = _OF_THE_NODE.get(self.component) or entry.fault(_FAULTS, said)
        is_of_a_gpu = fault not in (Fault.SXID, Fault.NETWORK) and self.component not in _OF_THE_NODE
        devices = sorted(set(_UUID.findall(self.text)) or {pci.address(it) or it for it in _PCI.findall(self.text)})
        code = re.match(r"S?XID \d+", self.text)
        signal = Signal(
            node=nodes.named(None, "node"),
            gpu=devices[0] if len(devices) == 1 and is_of_a_gpu else None,
            fault=fault,
            xid=entry.xid((), self.text) if fault is Fault.XID else None,
            detail=entry.detail(f"gpud {self.component}", self.text, self.advice),
        )
        # The text is not part of the occurrence, because its readings change with every check.
        return ParsedSignal(signal, (self.component, self.health, fault, code and code[0], signal.xid, devices))


def is_component(entry: Any) -> bool:
    return isinstance(entry, dict) and "component" in entry and "states" in entry


def states(components: list[Any], nodes: NodeResolver) -> list[Any]:
    """Each state with its component's name.

    The node is resolved even if all are healthy, to reveal a wrong name early.
    """
    if not nodes.given:
        raise BadInput("gpud's states name no node: give it with ?node=NAME in the URL, or with --node")
    nodes.named(None, "node")
    found = []
    for number, component in enumerate(components, 1):
        if not is_component(component) or not isinstance(component["states"], list | None):
            raise BadInput(f"component {number}: expected an object with `component` and a list of `states`")
        found += [(component["component"], state) for state in component["states"] or ()]
    return found


def read(pair: Any, nodes: NodeResolver) -> ParsedSignal | str:
    component, fields = pair
    state = documents.validate(State, fields | {"component": component} if isinstance(fields, dict) else fields)
    return state.reason_to_ignore or state.parse(nodes)
