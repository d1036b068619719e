"""The levels of the load test, and what a load test or a burn-in measured."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Dict, List, Optional

from ..base.probe import ProcessId
from ..base.records import Record


class Level(Enum):
    """A validation level. Its load test stops at the round limit or the time limit, whichever comes first."""

    load_rounds: int
    load_seconds: float
    dcgm_level: int
    dcgm_seconds: float

    def __new__(cls, name: str, rounds: int = 0, seconds: float = 0, dcgm: int = 0, dcgm_seconds: float = 0) -> Level:
        level = object.__new__(cls)
        level._value_ = name
        level.load_rounds, level.load_seconds = rounds, seconds
        level.dcgm_level, level.dcgm_seconds = dcgm, dcgm_seconds
        return level

    QUICK = "quick", 8, 5, 1, 120
    STANDARD = "standard", 150, 30, 2, 900
    DEEP = "deep", 1500, 300, 3, 2700

    @property
    def copy_rounds(self) -> int:
        """The copies between each two GPUs. The fastest counts."""
        return 3 + self.load_rounds // 50


@dataclass
class Products(Record):
    """One GPU's matrix products in one number format."""

    # A digest of the results, which like GPUs must share.
    answer: str = ""
    # What went wrong on all multiprocessors alike.
    surprise: str = ""
    multiprocessors: int = 0
    # The median of the latest runs.
    teraflops: float = 0


@dataclass
class Crash(Record):
    """How a format's first matrix products failed, where a mistake in the test's own code could be the cause."""

    form: str
    cause: str
    # A faulty GPU could be the cause as well, so it is excused only if other GPUs share it.
    needs_peers: bool


@dataclass
class Trial(Record):
    """One GPU's load test. `failure` is the GPU's fault; `obstacle` is any other reason that it could not run."""

    pci: str
    failure: Optional[str] = None
    obstacle: Optional[str] = None
    rounds: int = 0
    seconds: float = 0
    tested_bytes: int = 0
    total_bytes: int = 0
    # In GB/s.
    memory_speed: float = 0
    upload_speed: float = 0
    download_speed: float = 0
    # To each other GPU, by its address.
    peer_speeds: Dict[str, float] = field(default_factory=dict)
    products: Dict[str, Products] = field(default_factory=dict)
    # Each part of the test that did not run, and why.
    left_out: List[str] = field(default_factory=list)
    crash: Optional[Crash] = None
    # Under load: the widest link, every clock event, the highest temperature and the median clock in MHz.
    link_width: Optional[int] = None
    clock_events: List[str] = field(default_factory=list)
    temperature: Optional[int] = None
    sm_clock: Optional[int] = None
    survivor: Optional[ProcessId] = None

    @property
    def passed(self) -> bool:
        return not self.failure and not self.obstacle

    @property
    def teraflops(self) -> float:
        return self.products["BF16"].teraflops if "BF16" in self.products else 0

    @property
    def share(self) -> float:
        return self.tested_bytes / self.total_bytes if self.total_bytes else 0


@dataclass
class GpuUnderLoad(Record):
    """One GPU's measurements during a burn-in. None means that it lacks the sensor."""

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
    # Peak values, in degrees Celsius.
    temperature: Optional[int] = None
    memory_temperature: Optional[int] = None
    # The medians of the readings.
    sm_clock: Optional[float] = None
    power_watts: Optional[float] = None
    # Every clock throttle reason that was seen, except idling.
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
    # The test is installed, but failed before it used the GPUs.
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
    # The peers' median, and how many peers there were.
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
    # None until the controller has compared it with other nodes.
    other_nodes: Optional[List[Comparison]] = None
