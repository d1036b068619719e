"""What the ledger keeps for later diagnoses: the healthy baseline, open faults and error counters."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Dict, Iterable, List, Mapping, Optional, Sequence

from ..base.records import Record
from .finding import Device, Finding
from .runbooks import QUARANTINE, RETURNS
from .snapshot import Gpu, Holder, Mig, Snapshot

_HOUR = 3600
_SAMPLES_KEPT = 24
_COUNTERS = ("ecc_corrected", "nvlink_errors", "pcie_replays")


@dataclass
class CounterSample(Record):
    uptime: float
    counters: Dict[str, int] = field(default_factory=dict)


@dataclass
class GpuHistory(Record):
    """One GPU's counters and users during one boot."""

    boot_id: Optional[str]
    # The last two samples, at least an hour apart, oldest first.
    readings: List[CounterSample] = field(default_factory=list)
    # The pids of the user processes that had the GPU open when it was last busy.
    busy_with: List[int] = field(default_factory=list)
    # The uncorrected error count when a repair was validated. Only errors above it are new.
    accepted_uncorrected: int = 0

    def note(self, gpu: Gpu, snapshot: Snapshot) -> None:
        counters = {name: getattr(gpu, name) for name in _COUNTERS if getattr(gpu, name) is not None}
        if not self.readings or snapshot.uptime - self.readings[-1].uptime >= _HOUR:
            self.readings = [*self.readings[-1:], CounterSample(snapshot.uptime, counters)]
        if (gpu.ecc_uncorrected or 0) < self.accepted_uncorrected:
            self.accepted_uncorrected = 0

    def keeps_rising(self, counter: str, gpu: Gpu) -> bool:
        """Whether it rose between the two samples, which are an hour or more apart, and again since."""
        values: list[Any] = [*(it.counters.get(counter) for it in self.readings), getattr(gpu, counter)]
        return len(values) == 3 and None not in values and values == sorted(set(values))

    def per_hour(self, counter: str, gpu: Gpu, snapshot: Snapshot) -> float | None:
        """The counter's rate. A span under an hour counts as an hour, so a short burst is not inflated."""
        now: int | None = getattr(gpu, counter)
        if now is None:
            return None
        known = [reading for reading in self.readings if counter in reading.counters]
        mature = [reading for reading in known if snapshot.uptime - reading.uptime >= _HOUR]
        starts = [*(mature[-1:] or [CounterSample(0, {counter: 0})]), *known[-1:]]
        return max(
            # A counter that has gone down was reset, and has counted from 0 since.
            (now - start.counters[counter] if now >= start.counters[counter] else now)
            * _HOUR
            / max(snapshot.uptime - start.uptime, _HOUR)
            for start in starts
        )


@dataclass
class Counter(Record):
    """An error counter of a device other than a GPU, during one boot."""

    # Pairs of an uptime and a value, at least an hour apart, oldest first.
    samples: List[List[float]] = field(default_factory=list)
    # Its value when the device was last repaired. None from that repair until the next reading.
    accepted: Optional[int] = 0

    def note(self, value: int, uptime: float) -> None:
        if self.accepted is None or value < self.accepted:
            self.accepted = value if self.accepted is None else 0
        if not self.samples or uptime - self.samples[-1][0] >= _HOUR:
            changes = [it for it in self.samples[-_SAMPLES_KEPT:] if it[1] != value]
            self.samples = [*changes, [uptime, value]]

    def total(self, value: int) -> int:
        """The increase since the boot or the last repair."""
        return 0 if self.accepted is None else value - self.accepted if value >= self.accepted else value

    def increase(self, value: int, uptime: float, seconds: float, *, since_boot: bool) -> float:
        """The increase in that many seconds. One over a longer time is spread evenly over it.

        Without `since_boot` only our own samples count: a link makes errors as it comes up.
        """
        starts = [*[[0.0, 0.0]] * since_boot, *self.samples]
        spread = ((value - then) * seconds / max(uptime - at, seconds) for at, then in starts)
        return min(max((0, *spread)), self.total(value))


@dataclass
class KnownGpu(Record):
    pci: str
    uuid: str
    serial: Optional[str] = None
    nvlinks: int = 0
    link_width: Optional[int] = None
    name: Optional[str] = None
    part_number: Optional[str] = None
    vbios: Optional[str] = None
    persistence: Optional[bool] = None
    # None while the power limit is the default.
    lowered_power_mw: Optional[int] = None
    mig: Optional[Mig] = None
    # Set where the suspect of a fault is another part than a GPU. `pci` then holds that part's name.
    device: Optional[Device] = None
    shares_serial: bool = False
    location: Optional[str] = None

    @classmethod
    def of(cls, gpu: Gpu, link_width: int | None = None) -> KnownGpu:
        power = gpu.power_limit_mw if gpu.power_limit_mw != gpu.default_power_limit_mw else None
        board = (gpu.name, gpu.part_number, gpu.vbios)
        settings = (gpu.persistence, power, gpu.mig)
        known = cls(gpu.pci, gpu.uuid, gpu.serial, len(gpu.nvlinks or ()), link_width, *board, *settings)
        return replace(known, shares_serial=gpu.shares_serial, location=gpu.location)

    @property
    def identity(self) -> str:
        """The board's serial number, which follows it to another node. Some report none, or zeros, or share one."""
        is_unique = self.serial and self.serial.strip("0") and not self.shares_serial
        return self.serial if self.serial and is_unique else self.uuid or self.pci


@dataclass
class Cap(Record):
    prior_mw: int
    limit_mw: int
    since: float


@dataclass
class Watermark(Record):
    """A position in one boot's kernel log. Errors up to it have been repaired."""

    boot_id: Optional[str]
    position: int


@dataclass
class OpenFault(Record):
    finding: Finding
    boot_id: Optional[str]
    opened_at: float
    uuid: Optional[str] = None


@dataclass
class NodeHistory(Record):
    healthy: List[KnownGpu] = field(default_factory=list)
    faults: List[OpenFault] = field(default_factory=list)
    # One per device, because repairing one device must not hide what another has logged.
    watermarks: Dict[str, Watermark] = field(default_factory=dict)
    # When each GPU last had a fault closed by a load test, without a repair.
    retired_at: Dict[str, float] = field(default_factory=dict)
    # By component name: what each component remembers of the node when it had no fault.
    baselines: Dict[str, Any] = field(default_factory=dict)
    # By a device's name and, after a space, the counter's. They are of the boot `counted_in`.
    counters: Dict[str, Counter] = field(default_factory=dict)
    counted_in: Optional[str] = None
    # The boot in which an operator has said that the node has all the parts that it should.
    accepted_in: Optional[str] = None
    # Both by GPU UUID.
    histories: Dict[str, GpuHistory] = field(default_factory=dict)
    caps: Dict[str, Cap] = field(default_factory=dict)
    # The scheduler's count of whole GPUs, which the node cannot query itself. 0 if unknown.
    scheduler_gpus: int = 0
    # The GPU count implied by an alert about a GPU that the node no longer shows.
    alerted_gpus: int = 0
    # The NVLink domain that the node was in before any repair.
    domain: Optional[str] = None
    # Set for the length of a repair: IMEX has to run before the node is released.
    needs_imex: bool = False
    # The identities of the faulty GPUs that a replacement of this node gave back to the cloud provider.
    returned_boards: List[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """InfiniBand's ports are stored as `ports`, where a Slurm check installed by an older release expects them."""
        data = super().to_dict()
        data["ports"] = data["baselines"].get("infiniband", {}).pop("ports", [])
        return data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> NodeHistory:
        history = super().from_dict(data)
        if data.get("ports"):
            history.baselines["infiniband"] = {**history.baselines.get("infiniband", {}), "ports": list(data["ports"])}
        return history

    def forget_baselines(self, boot_id: str | None) -> None:
        self.healthy, self.baselines, self.alerted_gpus, self.accepted_in = [], {}, 0, boot_id
        self.domain, self.needs_imex, self.returned_boards = None, False, []

    def devices_repaired_by(self, runbook: str) -> list[str]:
        """The devices, GPUs aside, whose open faults this runbook can fix."""
        faults = [entry.finding for entry in self.faults if entry.finding.device]
        # One fault that it cannot fix keeps all of that device's faults open.
        beyond = {it.target for it in faults if not it.yields_to(runbook) and runbook not in RETURNS}
        return sorted({str(it.device) for it in faults if it.target not in beyond})

    def expect(self, scheduler_gpus: int | None) -> None:
        if scheduler_gpus is not None:
            self.scheduler_gpus = scheduler_gpus

    def known(self, pci: str | None) -> KnownGpu | None:
        return next((gpu for gpu in self.healthy if gpu.pci == pci), None)

    def gpu_history(self, gpu: Gpu, snapshot: Snapshot) -> GpuHistory:
        history = self.histories.get(gpu.uuid)
        return history if history and history.boot_id == snapshot.boot_id else GpuHistory(snapshot.boot_id)

    def take_readings(self, snapshot: Snapshot, users: Sequence[Holder], busy_percent: float) -> None:
        for gpu in snapshot.gpus:
            history = self.histories[gpu.uuid] = self.gpu_history(gpu, snapshot)
            history.note(gpu, snapshot)
            if (gpu.utilisation or 0) >= busy_percent:
                history.busy_with = [holder.pid for holder in users if gpu.minor in holder.minors]
        self.histories = {uuid: it for uuid, it in self.histories.items() if it.boot_id == snapshot.boot_id}

    def counter(self, name: str, boot_id: str | None) -> Counter:
        return self.counters.get(name, Counter()) if self.counted_in == boot_id else Counter()

    def note_counters(self, values: Mapping[str, int], snapshot: Snapshot) -> None:
        if self.counted_in != snapshot.boot_id:
            self.counters, self.counted_in = {}, snapshot.boot_id
        for name, value in values.items():
            self.counters.setdefault(name, Counter()).note(value, snapshot.uptime)

    def accept_uncorrected(self, devices: Iterable[str], snapshot: Snapshot) -> None:
        """A repair may not clear the uncorrected error counter. The old errors must not trigger it again."""
        for gpu in filter(None, map(snapshot.gpu, devices)):
            history = self.histories[gpu.uuid] = self.gpu_history(gpu, snapshot)
            history.accepted_uncorrected = gpu.ecc_uncorrected or 0

    def watermark(self, pci: str, boot_id: str | None) -> int:
        """The log position up to which the device's errors are repaired. After a reboot the whole log counts."""
        mark = self.watermarks.get(pci)
        return mark.position if mark and mark.boot_id == boot_id else -1

    def open(self, faults: Iterable[Finding], snapshot: Snapshot, *, for_a_case: bool = False) -> None:
        entries = {entry.finding.key: entry for entry in self.faults}
        for fault in (it for it in faults if for_a_case or not it.may_clear):
            if fault.runbook and (fault.key not in entries or not fault.retirable):
                gpu = snapshot.gpu(fault.gpu) or self.known(fault.gpu)
                entries[fault.key] = OpenFault(fault, snapshot.boot_id, snapshot.taken_at, gpu.uuid if gpu else None)
        self.faults = list(entries.values())

    def close(self, devices: Iterable[str], mark: Watermark, *, forced: bool = False) -> None:
        """Closes the faults of these devices and of the whole node. A symptom that persists shows again."""

        def needs_technician(entry: OpenFault) -> bool:
            is_logged = entry.finding.logged_at is not None and entry.boot_id == mark.boot_id
            return is_logged and entry.finding.runbook == QUARANTINE and not forced

        closed = set(devices)
        self.faults = [it for it in self.faults if it.finding.target not in {None, *closed} or needs_technician(it)]
        self.watermarks.update(dict.fromkeys(closed, mark))
        self.counters.update({it: Counter(accepted=None) for it in self.counters if it.rpartition(" ")[0] in closed})

    def remember_healthy(self, snapshot: Snapshot) -> None:
        """Keeps each board's best link state, because PCIe narrows at idle and NVLinks go down under MIG."""
        widths = {device.pci: device.link_width for device in snapshot.bus}
        healthy = []
        for gpu in snapshot.gpus:
            now = KnownGpu.of(gpu, widths.get(gpu.pci))
            before = self.known(gpu.pci)
            if before and before.uuid == gpu.uuid:
                now.nvlinks = max(now.nvlinks, before.nvlinks)
                now.link_width = max(now.link_width or 0, before.link_width or 0) or None
            healthy.append(now)
        self.healthy = healthy
