"""Everything known about a node at one moment. Decisions are pure functions of this."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from enum import Enum, IntEnum
from typing import Any, Dict, List, Mapping, Optional

from ..base.probe import ProcessId
from ..base.records import Record
from .outcome import Reason, Stop

FABRIC_NOT_STARTED, FABRIC_IN_PROGRESS, FABRIC_COMPLETED = 1, 2, 3
# NVML's bit for each reason why clocks are held down, under the name that nvidia-smi gives it.
CLOCK_EVENTS = {
    "gpu_idle": 0x1,
    "applications_clocks_setting": 0x2,
    "sw_power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sync_boost": 0x10,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
    "display_clocks_setting": 0x100,
}
SOFTWARE = "software"
FABRIC_MANAGER, IMEX = "nvidia-fabricmanager", "nvidia-imex"
# The kernel truncates a process's name to 15 characters.
FABRIC_MANAGER_PROCESS = "nv-fabricmanage"
# What one component has collected: its records, as JSON objects.
Reading = List[Dict[str, Any]]


class Architecture(IntEnum):
    """NVML's numbers for the generations."""

    KEPLER = 2
    MAXWELL = 3
    PASCAL = 4
    VOLTA = 5
    TURING = 6
    AMPERE = 7
    ADA = 8
    HOPPER = 9
    BLACKWELL = 10


@dataclass
class MigInstance(Record):
    profile: int
    start: int
    size: int
    compute_profiles: List[int]


@dataclass
class Mig(Record):
    enabled: bool
    enabled_after_reset: bool
    instances: List[MigInstance] = field(default_factory=list)
    device_uuids: List[str] = field(default_factory=list)


@dataclass
class Ecc(Record):
    """Memory error counts. SRAM covers all on-chip memory."""

    dram_corrected: int = 0
    dram_uncorrected: int = 0
    sram_corrected: int = 0
    sram_uncorrected: int = 0

    @property
    def corrected(self) -> int:
        return self.dram_corrected + self.sram_corrected

    @property
    def uncorrected(self) -> int:
        return self.dram_uncorrected + self.sram_uncorrected


@dataclass
class Gpu(Record):
    """One GPU. None means that it lacks the feature, unless `unread` has an error for that field."""

    pci: str
    uuid: str
    index: int
    minor: Optional[int] = None
    name: Optional[str] = None
    serial: Optional[str] = None
    # Another GPU is on the same board, as on a GB200.
    shares_serial: bool = False
    # Its chassis, slot, tray and module, where the platform reports them.
    location: Optional[str] = None
    # Its memory is a NUMA node of the host, whose page cache may take part of it.
    is_coherent: Optional[bool] = None
    part_number: Optional[str] = None
    vbios: Optional[str] = None
    architecture: Optional[int] = None
    vgpu_guest: Optional[bool] = None
    persistence: Optional[bool] = None
    mig: Optional[Mig] = None
    recovery_action: Optional[int] = None

    # Volatile counts since the last driver load or reset. Aggregate counts cover the board's life.
    ecc_volatile: Optional[Ecc] = None
    ecc_aggregate: Optional[Ecc] = None
    sram_threshold_exceeded: Optional[bool] = None
    rows_remapped: Optional[int] = None
    banks_without_spares: Optional[int] = None
    remap_pending: Optional[bool] = None
    remap_failed: Optional[bool] = None
    pages_retired: Optional[int] = None
    retirement_pending: Optional[bool] = None
    repair_pending: Optional[bool] = None
    memory_unrepairable: Optional[bool] = None

    # Degrees Celsius. The margin is the distance to the GPU's temperature limit.
    temperature: Optional[int] = None
    memory_temperature: Optional[int] = None
    thermal_margin: Optional[int] = None
    # Percentages.
    fan: Optional[int] = None
    utilisation: Optional[int] = None
    memory_in_use: Optional[int] = None
    power_mw: Optional[int] = None
    power_limit_mw: Optional[int] = None
    default_power_limit_mw: Optional[int] = None
    min_power_limit_mw: Optional[int] = None
    sm_clock: Optional[int] = None
    clock_events: Optional[List[str]] = None

    pcie_generation: Optional[int] = None
    pcie_width: Optional[int] = None
    pcie_replays: Optional[int] = None
    # For each active link: a peer GPU's address, or "switch".
    nvlinks: Optional[List[str]] = None
    nvlink_errors: Optional[int] = None
    fabric_state: Optional[int] = None
    fabric_status: Optional[int] = None
    fabric_unhealthy: Optional[bool] = None
    fabric_degraded: Optional[bool] = None
    # "CLUSTER.CLIQUE" for a GPU whose NVLinks reach other nodes.
    domain: Optional[str] = None

    lost: bool = False
    needs_reset: bool = False
    unread: Dict[str, str] = field(default_factory=dict)

    @property
    def uses_mig(self) -> bool:
        return bool(self.mig and self.mig.enabled)

    def nvlinks_to(self, other: Gpu) -> int:
        """How many NVLinks lead to the other GPU, directly or through switches."""
        own, theirs = self.nvlinks or [], other.nvlinks or []
        return own.count(other.pci) + min(own.count("switch"), theirs.count("switch"))

    @property
    def ecc_corrected(self) -> int | None:
        return self.ecc_volatile.corrected if self.ecc_volatile else None

    @property
    def ecc_uncorrected(self) -> int | None:
        return self.ecc_volatile.uncorrected if self.ecc_volatile else None


def domain_name(cluster: str, clique: int | None) -> str | None:
    """A node with a fabric of its own reports a cluster UUID of zeros."""
    return f"{cluster.lower()}.{clique or 0}" if cluster.strip("0-") else None


def location(chassis: str | None, slot: int | None, tray: int | None, module: int | None) -> str | None:
    return f"chassis {chassis}, slot {slot}, tray {tray}, module {module}" if chassis else None


@dataclass
class Imex(Record):
    """What the IMEX daemon says, if its command service is on."""

    state: Optional[str] = None
    nodes: int = 0
    nodes_ready: int = 0


class DcgmStatus(Enum):
    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"
    SKIP = "skip"


@dataclass
class DcgmResult(Record):
    # A test of the diagnostic, or a watch of the health check.
    test: str
    status: DcgmStatus
    # A PCI address, or DCGM's GPU id if the address is unknown. None for the whole node.
    gpu: Optional[str] = None
    code: Optional[int] = None
    message: str = ""
    # DCGM 3 reports each part of the software test by itself.
    part: str = ""


class NoEngine(Exception):
    """DCGM is installed, but its host engine does not answer."""

    def __str__(self) -> str:
        return "its host engine does not answer"


@dataclass
class BusDevice(Record):
    pci: str
    is_switch: bool
    driver: Optional[str]
    link_width: Optional[int]
    # No driver is bound to it, not even a passthrough driver such as vfio-pci.
    is_unbound: bool = False


@dataclass
class KernelEvent(Record):
    """One event and its repeats. Positions are kernel timestamps in microseconds, or a file's line numbers."""

    kind: str
    code: Optional[int]
    pci: str
    # What changes the meaning of a code: "fatal", "nonfatal", or the action that an Xid 154 asks for.
    qualifier: str
    text: str
    first: int
    last: int
    count: int = 1
    # The register values that identify the kind of NVLink error.
    registers: List[int] = field(default_factory=list)
    # The timestamp of the first occurrence, as the saved log wrote it.
    stamp: str = ""
    # A bug report has it only in the journal of a boot that has ended.
    is_of_earlier_boot: bool = False


@dataclass
class DeviceEvent(Record):
    """A kernel message that a component has a format for, and its repeats. Positions are as in a KernelEvent."""

    kind: str
    # The device, as the message names it.
    name: str
    detail: str
    text: str
    first: int
    last: int
    count: int = 1
    stamp: str = ""
    # In seconds on the log's own clock: the latest repeats, without those that came while the node was booting.
    times: List[float] = field(default_factory=list)
    is_of_earlier_boot: bool = False


@dataclass
class KernelLog(Record):
    position: int = 0
    events: List[KernelEvent] = field(default_factory=list)
    gaps: List[str] = field(default_factory=list)
    device_events: List[DeviceEvent] = field(default_factory=list)


@dataclass
class Holder(Record):
    """A process with one of the driver's device files open. `minors` is empty if none of them is a GPU's."""

    pid: int
    name: str
    uid: int
    unit: Optional[str]
    minors: List[int]
    # The Slurm job's number or the pod's UID, from its cgroup.
    job: Optional[str] = None

    @property
    def work_keys(self) -> list[str]:
        """The keys by which a scheduler may identify this process's job."""
        return [f"pid:{self.pid}", *([self.job] if self.job else [])]

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid}, " + (f"unit {self.unit})" if self.unit else f"uid {self.uid})")


@dataclass
class Driver(Record):
    loaded: Optional[str] = None
    on_disk: Optional[str] = None
    library: Optional[str] = None
    # The driver's modules and all that use them, in unloading order.
    modules: List[str] = field(default_factory=list)
    # Those that would not unload even with every process gone, or could not be loaded again.
    pinned: List[str] = field(default_factory=list)
    drm_options: List[str] = field(default_factory=list)
    in_container: bool = False
    mismatch: bool = False
    hung: bool = False


@dataclass
class Snapshot(Record):
    boot_id: Optional[str] = None
    hostname: Optional[str] = None
    # The server's DMI identity, used to confirm that a BMC belongs to it.
    system_uuid: Optional[str] = None
    system_serial: Optional[str] = None
    # On EC2, the instance's id.
    asset_tag: Optional[str] = None
    # Built from saved files. Anything that they omit was not checked, and does not count as missing.
    is_saved: bool = False
    taken_at: float = 0
    uptime: float = 0
    gpus: List[Gpu] = field(default_factory=list)
    # How many GPUs the driver counts but cannot name.
    unnamed_gpus: int = 0
    bus: List[BusDevice] = field(default_factory=list)
    driver: Driver = field(default_factory=Driver)
    log: KernelLog = field(default_factory=KernelLog)
    holders: List[Holder] = field(default_factory=list)
    # The systemd active state of each relevant unit that is installed.
    services: Dict[str, str] = field(default_factory=dict)
    enabled_services: List[str] = field(default_factory=list)
    # The units that systemd would stop together with each of those.
    dependents: Dict[str, List[str]] = field(default_factory=dict)
    imex: Optional[Imex] = None
    # By component name. In JSON each reading is a top-level key, such as `infiniband`.
    readings: Dict[str, Reading] = field(default_factory=dict)
    # None where DCGM was not asked.
    dcgm_health: Optional[List[DcgmResult]] = None
    dcgm_diagnostic: Optional[List[DcgmResult]] = None
    stuck_probes: List[ProcessId] = field(default_factory=list)
    # Each source that could not be read, with its error. `unread` makes the verdict unknown; `gaps` only degraded.
    unread: Dict[str, str] = field(default_factory=dict)
    gaps: Dict[str, str] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        data = super().to_dict()
        readings = data.pop("readings")
        return {**readings, **data}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Snapshot:
        own = {it.name for it in fields(cls)}
        lists = {name: value for name, value in data.items() if name not in own and isinstance(value, list)}
        readings = {name: items for name, items in lists.items() if all(isinstance(it, dict) for it in items)}
        return super().from_dict({**data, "readings": readings})

    def set_gpus(self, gpus: list[Gpu]) -> None:
        self.gpus = gpus
        for gpu in gpus:
            gpu.shares_serial = bool(gpu.serial) and sum(it.serial == gpu.serial for it in gpus) > 1

    def gpu(self, pci: str | None) -> Gpu | None:
        return next((gpu for gpu in self.gpus if gpu.pci == pci), None)

    def label(self, pci: str) -> str:
        gpu = self.gpu(pci)
        if pci.isdigit():  # A saved DCGM report has only its own numbers.
            return f"DCGM's GPU {pci}"
        return f"GPU {gpu.index} ({pci})" if gpu else f"device {pci}"

    def require(self, *sources: str, what: str) -> None:
        for source in sources:
            if source in self.unread:
                message = f"Could not check {source} ({self.unread[source]}), so {what} is not safe. Fix that first."
                raise Stop(Reason.COULD_NOT_CHECK, message)

    def peers(self, gpu: Gpu) -> list[Gpu]:
        """The other GPUs of the same model, which should behave as it does."""
        return [other for other in self.gpus if other is not gpu and other.name == gpu.name and not other.lost]

    @property
    def switches(self) -> list[str]:
        """The NVSwitches that this node drives itself, or the bridge through which it does."""
        return [device.pci for device in self.bus if device.is_switch and device.driver]

    @property
    def fabric_manager_runs(self) -> bool:
        in_container = any(it.name == FABRIC_MANAGER_PROCESS and it.uid == 0 for it in self.holders)
        return self.services.get(FABRIC_MANAGER) == "active" or in_container

    @property
    def domain(self) -> str | None:
        """The NVLink domain that most of the node's GPUs are in."""
        domains = [gpu.domain for gpu in self.gpus if gpu.domain]
        return max(domains, key=domains.count, default=None)
