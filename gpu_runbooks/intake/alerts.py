"""One alert of an Alertmanager or Grafana webhook body, read as a signal."""

from __future__ import annotations

import re
from enum import Enum
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from ansible_collections.gpu.runbooks.plugins.module_utils.components import registry

from .. import documents
from ..model.signal import Fault, MomentIfUsable, Runbook, Signal
from . import entry
from .entry import NodeResolver, ParsedSignal

Member = TypeVar("Member", bound=Enum)

# Most reliable first: an index can mean another GPU by the time that it is read.
_GPU_LABELS = ("UUID", "uuid", "gpu_uuid", "gpuuuid", "pci_bus_id", "gpu")
_XID_LABELS = ("xid", "err_code")
_ABOUT_GRAFANA_ITSELF = ("DatasourceNoData", "DatasourceError")
# There is no standard for alert names. The first that matches the name's letters wins.
_NAMES = (
    (r"^(gpu|nvidia|nvswitch)*sxid", Fault.SXID),
    (r"remap(ping)?fail", Fault.REMAP_FAILURE),
    (r"(remap|retire)\w*pending", Fault.REMAP_PENDING),
    (r"xid", Fault.XID),
    (r"uncorrectable|double(bit|ecc)|dbe", Fault.ECC_UNCORRECTABLE),
    (r"ecc|sbe", Fault.ECC_RATE),
    (r"gpu(missing|lost|count|bus)|off(the)?bus", Fault.GPU_LOST),
    (r"mismatch", Fault.DRIVER_MISMATCH),
    (r"thermal|temp|overheat", Fault.THERMAL),
    (r"nvlink", Fault.NVLINK),
    (r"pcie", Fault.PCIE),
    (r"fabric", Fault.FABRIC),
    (r"stall", Fault.JOB_STALL),
)


def _only_texts(fields: Any) -> Any:
    """Drops values that are not text. An empty template may leave null, which is no reason to lose the alert."""
    if not isinstance(fields, dict):
        return fields
    return {name: value for name, value in fields.items() if not isinstance(value, bool | list | dict | None)}


Texts = Annotated[dict[str, str], BeforeValidator(_only_texts)]


class Alert(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    status: Literal["firing", "resolved"]
    labels: Texts
    annotations: Texts | None = None
    started_at: MomentIfUsable = Field(None, alias="startsAt")

    @property
    def name(self) -> str:
        return self.labels.get("alertname", "")[:200]

    @property
    def reason_to_ignore(self) -> str | None:
        if self.status == "resolved":
            return "it is resolved, which never releases a node or stops a repair"
        return f"{self.name} is about Grafana's data source" if self.name in _ABOUT_GRAFANA_ITSELF else None

    def signal(self, nodes: NodeResolver) -> Signal:
        notes = self.annotations or {}
        text = notes.get("summary") or notes.get("description") or ""
        xid = self._xid(text)
        return Signal(
            node=nodes.labelled(self.labels),
            gpu=entry.first_gpu(self.labels.get(label, "") for label in _GPU_LABELS),
            fault=_member(Fault, self.labels.get("fault")) or self._fault(xid),
            xid=xid,
            # Sites also use this label for a link, so anything but a runbook's name is passed over.
            runbook=_member(Runbook, self.labels.get("runbook")),
            started_at=self.started_at,
            detail=entry.detail(self.name, text),
        )

    def _xid(self, text: str) -> int | None:
        return entry.xid((self.labels.get(label, "") for label in _XID_LABELS), self.name, text)

    def _fault(self, xid: int | None) -> Fault:
        letters = re.sub(r"[^a-z]", "", f"{self.name}{self.labels.get('condition', '')[:200]}".lower())
        of_devices = [(it.alerts, Fault(it.kind)) for it in registry.COMPONENTS if it.alerts]
        named = entry.fault([*of_devices, *_NAMES], letters)
        return Fault.XID if xid and named is not Fault.SXID else named


def read(entry: Any, nodes: NodeResolver) -> ParsedSignal | str:
    alert = documents.validate(Alert, entry)
    # The sender's fingerprint is not used: a hand-made body omits it, or gives every alert the same one.
    return alert.reason_to_ignore or ParsedSignal(alert.signal(nodes), (alert.labels, alert.started_at))


def _member(kind: type[Member], text: str | None) -> Member | None:
    return next((member for member in kind if member.value == text), None)
