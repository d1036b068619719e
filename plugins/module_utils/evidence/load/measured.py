"""What a burn-in measured on one node."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Dict, List, Optional

from ...base.records import Record


@dataclass
class GpuUnderLoad(Record):
    """None is a sensor that this GPU lacks."""

    pci: str
    index: int
    uuid: str
    name: Optional[str] = None
    serial: Optional[str] = None
    vbios: Optional[str] = None
    uses_mig: bool = False
    power_limit_watts: Optional[float] = None
    rounds: int = 0
    # In GB/s.
    memory_speed: float = 0
    upload_speed: float = 0
    download_speed: float = 0
    # The highest, in degrees Celsius.
    temperature: Optional[int] = None
    memory_temperature: Optional[int] = None
    # The medians of the readings.
    sm_clock: Optional[float] = None
    power_watts: Optional[float] = None
    # Every reason for which its clocks were held down, but for idling.
    clock_events: List[str] = field(default_factory=list)
    # How far each error counter rose.
    new_errors: Dict[str, int] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"GPU {self.index} ({self.pci})"


class NcclStatus(Enum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not_run"
    # It is installed, and did not get as far as the GPUs.
    UNUSABLE = "unusable"


@dataclass
class Nccl(Record):
    status: NcclStatus
    detail: str
    # In GB/s, averaged over the message sizes.
    bus_speed: Optional[float] = None


@dataclass
class Comparison(Record):
    measure: str
    unit: str
    own: float
    # The median of so many peers.
    usual: float
    peers: int
    falls_short: bool

    def __str__(self) -> str:
        return f"{self.measure} {self.own:.0f} {self.unit}, peers {self.usual:.0f}"


@dataclass
class Soak(Record):
    seconds: float
    readings: int
    gpus: List[GpuUnderLoad]
    nccl: Nccl
    driver: Optional[str] = None
    system_serial: Optional[str] = None
    # None until the controller has held it against other nodes.
    other_nodes: Optional[List[Comparison]] = None
