"""One NVSentinel health event, bare or as its event exporter wraps it, read as a signal."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from .. import documents
from ..errors import BadInput
from ..model.signal import Fault, MomentIfUsable, Signal
from . import entry
from .entry import NodeResolver, ParsedSignal

_CLOUD_EVENT_TYPE = "com.nvidia.nvsentinel.health.v1"
# nodeName is not among them, so that a mistyped `node` in our own payload stays an error.
_DISTINCTIVE_FIELDS = {"specversion", "healthEvent", "checkName", "check_name"}
_GPU_CLASSES = ("GPU", "NVSWITCH")
_OTHER_CLASSES = {"NIC": Fault.NETWORK, "MEMORY": Fault.MEMORY, "CPU": Fault.MEMORY, "DISK": Fault.DISK}
_ACTIONS = {
    "0": "NONE",
    "2": "COMPONENT_RESET",
    "5": "CONTACT_SUPPORT",
    "6": "RUN_FIELDDIAG",
    "15": "RESTART_VM",
    "24": "RESTART_BM",
    "25": "REPLACE_VM",
    "26": "RUN_DCGMEUD",
    "27": "CUSTOM",
    "99": "UNKNOWN",
}
_STRATEGIES = {"0": "UNSPECIFIED", "1": "EXECUTE_REMEDIATION", "2": "STORE_ONLY"}
# Matched against the check's name and its error codes, most of which are DCGM's.
_FAULTS = (
    (r"SXID", Fault.SXID),
    (r"FallenOff|FALLEN_OFF", Fault.GPU_LOST),
    (r"XID", Fault.XID),
    (r"ROW_REMAP_FAILURE", Fault.REMAP_FAILURE),
    (r"PENDING_(ROW_REMAP|PAGE_RETIREMENTS)", Fault.REMAP_PENDING),
    (r"_DBE_|UNCONTAINED", Fault.ECC_UNCORRECTABLE),
    (r"_SBE_", Fault.ECC_RATE),
    (r"Thermal", Fault.THERMAL),
    (r"Nvlink", Fault.NVLINK),
    (r"Pcie", Fault.PCIE),
    (r"Nvswitch", Fault.FABRIC),
)


def _timestamp(value: Any) -> Any:
    """Converts a protobuf time that Go's standard JSON encoder has written as seconds and nanos."""
    if not isinstance(value, dict):
        return value
    try:
        moment = datetime.fromtimestamp(int(value["seconds"]), UTC)
        return moment.replace(microsecond=int(value.get("nanos", 0)) // 1000)
    except (KeyError, TypeError, ValueError, OverflowError, OSError):
        return None


class _Message(BaseModel):
    """A protobuf message in JSON, where a field that has its default value is omitted or null."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return {name: value for name, value in data.items() if value is not None} if isinstance(data, dict) else data


class Entity(_Message):
    entity_type: str = ""
    entity_value: str = ""


class Overrides(_Message):
    skip: bool = False


class HealthEvent(_Message):
    check_name: str
    component_class: str
    node_name: str = ""
    is_fatal: bool = False
    is_healthy: bool = False
    message: str = ""
    recommended_action: str = "NONE"
    custom_recommended_action: str = ""
    processing_strategy: str = "UNSPECIFIED"
    quarantine_overrides: Overrides = Overrides()
    error_code: list[str] = Field([], max_length=1000, fail_fast=True)
    entities_impacted: list[Entity] = Field([], max_length=1000, fail_fast=True)
    generated_timestamp: Annotated[MomentIfUsable, BeforeValidator(_timestamp)] = None

    @property
    def advice(self) -> str:
        action = _ACTIONS.get(self.recommended_action, self.recommended_action)
        return "" if action == "NONE" else (action == "CUSTOM" and self.custom_recommended_action) or action

    @property
    def reason_to_ignore(self) -> str | None:
        check, strategy = self.check_name[:200], _STRATEGIES.get(self.processing_strategy, self.processing_strategy)
        if self.is_healthy:
            return f"{check} is healthy, which never releases a node or stops a repair"
        if self.component_class.upper() not in (*_GPU_CLASSES, *_OTHER_CLASSES):
            return f"{check} is about {self.component_class[:60]}, not a part that is inspected"
        if strategy not in ("UNSPECIFIED", "EXECUTE_REMEDIATION"):
            return f"{check} is marked {strategy[:60]}, not for remediation"
        if self.quarantine_overrides.skip:
            return f"{check} asks that the node be left in service"
        return None if self.is_fatal or self.advice else f"{check} is not fatal and recommends nothing"

    @property
    def occurrence(self) -> object:
        """Identifies repeats by the event's own time, since the CloudEvent's id is new with every export."""
        entities = sorted((it.entity_type, it.entity_value) for it in self.entities_impacted)
        return self.generated_timestamp and (
            self.check_name,
            sorted(self.error_code),
            entities,
            self.generated_timestamp,
        )

    def signal(self, nodes: NodeResolver) -> Signal:
        title = " ".join((self.check_name, *self.error_code))
        other = _OTHER_CLASSES.get(self.component_class.upper())
        fault = other or entry.fault(_FAULTS, title)
        # NVLink's Xids have a part after a dot.
        codes = (code.partition(".")[0] for code in self.error_code)
        return Signal(
            node=nodes.named(self.node_name, "nodeName"),
            gpu=None if other else self._gpu(),
            fault=fault,
            xid=entry.xid(codes, self.message) if fault in (Fault.XID, Fault.GPU_LOST) else None,
            started_at=self.generated_timestamp,
            detail=entry.detail(f"NVSentinel {title}", self.message, self.advice),
        )

    def _gpu(self) -> str | None:
        values = {it.entity_type.upper(): it.entity_value for it in reversed(self.entities_impacted)}
        # Beside a switch, the PCI address is the switch's.
        is_switch = "NVSWITCH" in (*values, self.component_class.upper())
        kinds = ("GPU_UUID", "GPU") if is_switch else ("GPU_UUID", "PCI", "GPU")
        return entry.first_gpu(values.get(kind, "") for kind in kinds)


def is_event(entry: Any) -> bool:
    return isinstance(entry, dict) and not _DISTINCTIVE_FIELDS.isdisjoint(entry)


def read(entry: Any, nodes: NodeResolver) -> ParsedSignal | str:
    event = documents.validate(HealthEvent, _unwrapped(entry))
    return event.reason_to_ignore or ParsedSignal(event.signal(nodes), event.occurrence)


def _unwrapped(entry: Any) -> Any:
    if isinstance(entry, dict) and "specversion" in entry:
        if entry.get("type") != _CLOUD_EVENT_TYPE:
            raise BadInput(f"type: the only CloudEvent that is read is {_CLOUD_EVENT_TYPE}")
        entry = entry.get("data")
    return entry.get("healthEvent", entry) if isinstance(entry, dict) else entry
