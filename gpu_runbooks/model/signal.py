"""The diagnosis payload. It is only a hint: the inspection of the node decides what is done."""

from __future__ import annotations

import re
from collections.abc import Container
from datetime import datetime
from enum import StrEnum, auto
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from ansible_collections.gpu.runbooks.plugins.module_utils.evidence import pci
from ansible_collections.gpu.runbooks.plugins.module_utils.model.runbooks import Runbook as Runbook

from ..documents import in_utc, storable

MAX_DETAIL = 10_000
_UUID_OR_INDEX = re.compile(
    r"(GPU-|MIG-)?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|GPU-[\w-]{1,60}|\d{1,4}", re.I | re.A
)


class Fault(StrEnum):
    XID = auto()
    SXID = auto()
    ECC_UNCORRECTABLE = auto()
    ECC_RATE = auto()
    REMAP_PENDING = auto()
    REMAP_FAILURE = auto()
    GPU_LOST = auto()
    DRIVER_HANG = auto()
    DRIVER_MISMATCH = auto()
    THERMAL = auto()
    NVLINK = auto()
    PCIE = auto()
    FABRIC = auto()
    JOB_STALL = auto()
    NETWORK = auto()
    DISK = auto()
    MEMORY = auto()
    FILESYSTEM = auto()
    HOST = auto()
    UNKNOWN = auto()


def names_a_gpu(text: str) -> bool:
    return bool(_UUID_OR_INDEX.fullmatch(text) or pci.address(text))


def _gpu(text: str) -> str:
    if not names_a_gpu(text):
        raise ValueError("expected a GPU's UUID, PCI address or index")
    return text


def _given(value: Any) -> Any:
    """Treats an empty string as absent, because scripts and templates leave unused fields empty."""
    if isinstance(value, bool):
        raise ValueError("true and false mean nothing here")
    return (storable(value).strip() or None) if isinstance(value, str) else value


def _within_range(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 9999:
        raise ValueError("the year is out of range")
    return in_utc(moment)


def _or_nothing(value: Any, convert: ValidatorFunctionWrapHandler) -> Any:
    """Drops an unusable time, such as Go's zero time, so that the monitor's report is still accepted."""
    try:
        return convert(value)
    except ValidationError:
        return None


Given = BeforeValidator(_given)
GpuName = Annotated[str, AfterValidator(_gpu)]
Moment = Annotated[datetime, AfterValidator(_within_range)]
MomentIfUsable = Annotated[Moment | None, WrapValidator(_or_nothing)]


class Signal(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    node: Annotated[str, Field(max_length=300), Given]
    gpu: Annotated[GpuName | None, Given] = None
    fault: Annotated[Fault | None, Given] = None
    xid: Annotated[Annotated[int, Field(ge=0, le=999_999)] | None, Given] = None
    runbook: Annotated[Runbook | None, Given] = None
    started_at: Annotated[Moment | None, Given] = None
    detail: Annotated[Annotated[str, Field(max_length=MAX_DETAIL)] | None, Given] = None

    @property
    def subject(self) -> tuple[object, ...]:
        """The reported fault, without its start time or wording."""
        return self.gpu, self.fault, self.xid

    def echoes(self, known: Container[Signal]) -> bool:
        """Whether it repeats a known signal exactly. Times are only tested for equality, since clocks disagree."""
        return self.started_at is not None and self.runbook is None and self in known
