"""The simulated state of one lab node: its GPUs, driver, processes and Slurm record."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FABRIC_MANAGER, DCGM, EXPORTER = "nvidia-fabricmanager", "nvidia-dcgm", "dcgm-exporter"
IMEX = "nvidia-imex"
AMPERE, HOPPER, BLACKWELL = 7, 9, 10
MEMORY_BYTES = 1 << 28
THERMAL_LIMIT = 87
TOP_CLOCK, SLOW_CLOCK = 1980, 1275
# NVML's clock throttle reasons.
IDLE, SW_POWER_CAP, HW_SLOWDOWN, SW_THERMAL_SLOWDOWN, HW_POWER_BRAKE = 0x1, 0x4, 0x8, 0x20, 0x80
MODULES = ("nvidia_drm", "nvidia_modeset", "nvidia_uvm", "nvidia")
GSP_TIMEOUT = (
    "pid=4242, name=python, Timeout after 6s of waiting for RPC response from GPU GSP! "
    "Expected function 76 (GSP_RM_CONTROL) (0x20802a02 0x8)."
)
BLOCKED_TASK = 807, "kworker/u256:2"
# Every stand-in program imports this module, and the uuid module is slow to load.
_NEW_UUID = Path("/proc/sys/kernel/random/uuid")


class Refusal(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status
        self.text = text


@dataclass
class Gpu:
    pci: str
    uuid: str
    serial: str
    minor: int
    # The far end of each link that is up: a GPU's address, or "switch".
    nvlinks: list[str]
    persistence: bool = True
    power_limit: int = 700
    last_limit: int = 700
    link_width: int = 16
    recovery_action: int = 0
    ecc_corrected: int = 0
    ecc_uncorrected: int = 0
    nvlink_errors: int = 0
    pcie_replays: int = 0
    # Each rising counter's increase per hour, and the time up to which it has been applied.
    rising: dict[str, int] = field(default_factory=dict)
    counted_at: float = 0
    # The time and code of each Xid that DCGM has seen since it started.
    xids: list[tuple[float, int]] = field(default_factory=list)
    # Temperature in °C at full power: the base value, and the value under load.
    heat: int = 38
    heat_at_work: int = 0
    # In MHz.
    clock_at_work: int = TOP_CLOCK
    power_brake: bool = False
    # Percentages.
    utilisation: int = 0
    memory_in_use: int = 0
    # In GB/s.
    memory_speed: int = 2800
    memory_unrepairable: bool = False
    remap_pending: bool = False
    remap_failed: bool = False
    lost: bool = False
    # The GPU stays lost until a power cycle.
    needs_cold_start: bool = False
    # Work on the GPU fails until a reset.
    wedged: bool = False
    miscalculates: bool = False
    bad_word: bool = False
    wrong_product: bool = False
    # The address of a GPU to and from which copies run at a quarter of their speed.
    weak_link: str = ""
    # The error code with which each of these DCGM tests ends.
    dcgm_errors: dict[str, int] = field(default_factory=dict)
    incurable: bool = False
    mig: bool = False
    mig_pending: bool = False
    # Each has a profile, a start, a size and a list of compute profiles.
    mig_instances: list[dict[str, Any]] = field(default_factory=list)

    @property
    def bus_id(self) -> str:
        """The address as NVIDIA's tools write it."""
        return f"0000{self.pci.upper()}.0"

    @property
    def temperature(self) -> int:
        heat = max(self.heat, self.heat_at_work if self.utilisation else 0)
        return 30 + (heat - 30) * self.power_limit // Gpu.power_limit

    @property
    def memory_temperature(self) -> int:
        return self.temperature + 3

    @property
    def fan(self) -> int:
        return min(self.heat + 10, 100)

    @property
    def power_mw(self) -> int:
        return 70_000 + (self.power_limit - 70) * self.utilisation * 10

    @property
    def sm_clock(self) -> int:
        return (self.clock_at_work if self.utilisation else TOP_CLOCK) // (4 if self.power_brake else 1)

    @property
    def clock_events(self) -> int:
        if self.power_brake:
            return HW_SLOWDOWN | HW_POWER_BRAKE
        if self.temperature >= THERMAL_LIMIT:
            return SW_THERMAL_SLOWDOWN
        return SW_POWER_CAP * (self.sm_clock < TOP_CLOCK) if self.utilisation else IDLE

    def count_up_to(self, now: float) -> None:
        """Move the rising counters to the given time. A past time produces the node's history."""
        for counter, per_hour in self.rising.items():
            gained = int(per_hour * now / 3600) - int(per_hour * self.counted_at / 3600)
            setattr(self, counter, max(getattr(self, counter) + gained, 0))
        self.counted_at = now if self.rising else 0

    @property
    def is_sick(self) -> bool:
        wrong = self.miscalculates or self.bad_word or self.wrong_product or self.ecc_corrected > 1000
        return self.lost or self.wedged or wrong or self.remap_pending or self.remap_failed

    def start_afresh(self, architecture: int) -> None:
        """Clear the GPU state that a reset, a driver reload and a reboot all clear."""
        self.wedged, self.recovery_action = self.incurable, int(self.incurable)
        self.ecc_corrected = self.ecc_uncorrected = self.nvlink_errors = self.pcie_replays = 0
        self.remap_pending, self.power_limit = False, Gpu.power_limit
        self.mig = self.mig_pending = self.mig_pending and architecture < HOPPER
        self.mig_instances = []

    def replacement(self) -> Gpu:
        """A new board in the same slot."""
        uuid, serial = f"GPU-{_NEW_UUID.read_text().strip()}", str(int(self.serial) + 10**11)
        return Gpu(self.pci, uuid, serial, self.minor, self.nvlinks)

    def mig_uuids(self) -> list[str]:
        parts = ((part["start"], slot) for part in self.mig_instances for slot in range(len(part["compute"])))
        return [f"MIG-{self.uuid[4:-2]}{start}{slot}" for start, slot in parts]


@dataclass
class Process:
    pid: int
    name: str
    minors: list[int]
    uid: int = 0
    cgroup: str = "/"
    # Set for a scheduler's job. It ends this many seconds after the fence, or never.
    job: int | None = None
    ends_after_fence: float | None = None
    can_requeue: bool = True
    # The driver's other device files that it has open.
    devices: list[str] = field(default_factory=list)
    # As in /proc. "D" waits in the kernel, and cannot be killed.
    state: str = "S"


@dataclass
class Machine:
    name: str
    model: str
    architecture: int
    scheduler: str
    boot_id: str
    booted_at: float
    gpus: list[Gpu]
    switches: list[str]
    services: dict[str, str]
    modules: list[str] = field(default_factory=lambda: list(MODULES))
    infiniband: dict[str, str] = field(default_factory=lambda: {"mlx5_0": "ACTIVE", "mlx5_1": "ACTIVE"})
    # By card: how often its port has gone down in this boot. A port that is down and has no count has no cable.
    port_downs: dict[str, int] = field(default_factory=dict)
    # The cards whose cable is bad, and those whose firmware hangs until a reboot.
    bad_cables: list[str] = field(default_factory=list)
    hung_cards: list[str] = field(default_factory=list)
    # Each NVMe controller's serial number, which is empty once the drive has failed.
    drives: dict[str, str] = field(default_factory=lambda: {"nvme0": "S6CK0001", "nvme1": "S6CK0002"})
    # One DIMM's corrected and uncorrected errors in this boot. A bad one stays bad.
    dimm_errors: list[int] = field(default_factory=lambda: [0, 0])
    has_bad_dimm: bool = False
    has_fatal_aer: bool = False
    # The controllers whose SMART log has a critical warning.
    worn_drives: list[str] = field(default_factory=list)
    has_bad_psu: bool = False
    # A cable that carries a quarter of its port's rate, with no error to show for it.
    has_weak_cable: bool = False
    # The TCP ports on which an ib_write_bw server waits.
    listening: list[str] = field(default_factory=list)
    # Until a reboot: a kernel thread waits in the NVIDIA driver, or the driver has had an oops.
    has_blocked_task: bool = False
    has_driver_oops: bool = False
    # When kdump saved each crash. A node that crashes goes on doing so until its parts are replaced.
    crashed_at: list[float] = field(default_factory=list)
    crashes: bool = False
    # Each shared mount's state: "ok", "hung" until a reboot, or "server_down".
    mounts: dict[str, str] = field(default_factory=dict)
    # The units that systemd stops together with each unit.
    dependents: dict[str, list[str]] = field(default_factory=dict)
    disabled_units: list[str] = field(default_factory=list)
    # Other vendors' modules that use the driver.
    driver_clients: list[str] = field(default_factory=list)
    # The major number that the kernel has given gdrdrv, and the one in its device file.
    gdrdrv_major: int = 234
    gdrdrv_file: int = 234
    # The InfiniBand devices through which Fabric Manager reaches NVSwitches that are not on the PCI bus.
    bridge_ports: list[str] = field(default_factory=list)
    # For a tray of an NVLink rack. `cluster` is empty elsewhere.
    cluster: str = ""
    clique: int = 0
    tray: int = 0
    domain_trays: int = 0
    imex_state: str = "READY"
    # The percentage of each GPU's memory that the host's page cache takes, where the two share it.
    page_cache: int = 0
    is_diskless: bool = False
    # Set for a cloud guest, which has no BMC.
    instance_id: str = ""
    # The cloud has no other host free, and starts the guest on the same one.
    keeps_its_host: bool = False
    driver_loaded: str = "580.105.08"
    driver_on_disk: str = "580.105.08"
    driver_hangs: bool = False
    reachable: bool = True
    # Only SSH fails: the node runs on, and the scheduler hears from it.
    is_cut_off: bool = False
    can_reset: bool = True
    reboot_hangs: bool = False
    seems_off: bool = False
    # What the BMC gives as the cause of the latest restart, in ipmitool's words.
    restart_cause: str = "unknown"
    # GPUs that did not come up at boot, so that nothing on the node knows of them.
    absent: list[Gpu] = field(default_factory=list)
    # Something in the kernel has the driver open.
    driver_is_pinned: bool = False
    # Modules that something in the kernel uses, such as a console or a mounted filesystem.
    busy_modules: list[str] = field(default_factory=list)
    # The number of restarts. The first login after each is refused.
    boots: int = 0
    switch_failed: bool = False
    processes: list[Process] = field(default_factory=list)
    # Microseconds since boot, and the message.
    kernel_log: list[tuple[int, str]] = field(default_factory=list)
    # How many of the oldest messages the ring buffer has lost. The journal keeps them.
    overwritten: int = 0
    drain_reason: str | None = None
    drained_at: float = 0
    reason_set_at: float = 0
    slurm_comment: str = ""
    # When the node's two Slurm reservations end: the one for a repair action, and the one for a release.
    reserved_until: float = 0
    releasing_until: float = 0
    idle_since: int = 0
    # slurmdbd's node events as (start, end or 0, reason), and the last reason that slurmdbd recorded.
    events: list[tuple[int, int, str]] = field(default_factory=list)
    accounted_reason: str | None = None
    # Disruptive actions that took effect, and every changing command that succeeded.
    actions: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    # By command prefix: a delay in seconds, and the exit status and text of an injected failure.
    delays: dict[str, float] = field(default_factory=dict)
    refusals: dict[str, tuple[int, str]] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Machine:
        gpus, processes = ([Gpu(**gpu) for gpu in data["gpus"]], [Process(**item) for item in data["processes"]])
        absent = [Gpu(**gpu) for gpu in data.get("absent", ())]
        machine = cls(**{**data, "gpus": gpus, "absent": absent, "processes": processes})
        if machine.drain_reason is not None:
            machine.end_jobs(time.time() - machine.drained_at)
        for gpu in gpus:
            gpu.count_up_to(time.time())
            gpu.xids = gpu.xids if machine.runs(DCGM) else []
        return machine

    def end_job(self, number: int) -> None:
        self.processes = [process for process in self.processes if process.job != number]
        for gpu in () if self.processes else self.gpus:
            gpu.utilisation = gpu.memory_in_use = 0

    def end_jobs(self, fenced_for: float) -> None:
        had_work = bool(self.processes)
        self.processes = [
            it for it in self.processes if it.ends_after_fence is None or it.ends_after_fence > fenced_for
        ]
        for gpu in self.gpus if had_work and not self.processes else ():
            gpu.utilisation = gpu.memory_in_use = 0

    @property
    def is_reserved(self) -> bool:
        return time.time() < max(self.reserved_until, self.releasing_until)

    @property
    def has_jobs(self) -> bool:
        return any(process.job for process in self.processes)

    def account(self) -> None:
        """Record node events as slurmdbd does: none while jobs still run, and one for two drains in one second."""
        now, reason, is_new = int(time.time()), self.drain_reason, self.drain_reason != self.accounted_reason
        self.accounted_reason = reason
        start, end, old = self.events[-1] if self.events else (0, 1, "")
        if reason is None:
            if not end:
                self.events[-1], self.idle_since = (start, now, old), now
        elif not self.has_jobs and (is_new or end):
            if start == now:
                self.events[-1] = (start, 0, old if end else reason[:255])
            else:
                self.events[-1:] = [(start, end or now, old)] * bool(start) + [(now, 0, reason[:255])]

    @property
    def uptime(self) -> float:
        return time.time() - self.booted_at

    def log_earlier(self, seconds_ago: float, message: str) -> None:
        self.kernel_log.append((int((self.uptime - seconds_ago) * 1e6), message))
        self.kernel_log.sort(key=lambda line: line[0])

    def slot_of(self, card: str) -> str:
        return f"0000:{0x40 + list(self.infiniband).index(card):02x}:00"

    def log(self, message: str) -> None:
        after = self.kernel_log[-1][0] + 1 if self.kernel_log else 0
        self.kernel_log.append((max(int(self.uptime * 1e6), after), message))

    def log_xid(self, gpu: Gpu, code: int, text: str) -> None:
        self.log(f"NVRM: Xid (PCI:{gpu.pci}): {code}, {text}")
        gpu.xids.append((time.time(), code))

    @property
    def system_uuid(self) -> str:
        return f"4c4c4544-0000-4000-8000-{int(self.name[3:]):012x}"

    def load_driver(self) -> None:
        self.driver_loaded = self.driver_on_disk
        self.log(f"NVRM: loading NVIDIA UNIX Open Kernel Module {self.driver_loaded}")
        for gpu in self.gpus:
            gpu.start_afresh(self.architecture)
            if gpu.incurable:
                self.log_xid(gpu, 119, GSP_TIMEOUT)

    def boot(self, *, cold: bool) -> None:
        self.actions += ["job_kill"] * bool(self.processes) + ["power_cycle" if cold else "reboot"]
        self.processes = []
        if self.reboot_hangs and not cold:
            self.reachable = False
            return
        self.boot_id, self.booted_at, self.boots = _NEW_UUID.read_text().strip(), time.time(), self.boots + 1
        self.kernel_log, self.overwritten, self.modules = [], 0, [*self.driver_clients, *MODULES]
        self.gdrdrv_major = self.gdrdrv_file = Machine.gdrdrv_major
        self.gpus, self.absent = sorted((*self.gpus, *self.absent), key=lambda gpu: gpu.pci), []
        self.restart_cause = "chassis power control command" if cold else "soft reset"
        self.reachable, self.driver_hangs, self.driver_is_pinned, self.switch_failed = True, False, False, False
        for unit, state in self.services.items():
            is_wanted = state != "inactive" and unit not in self.disabled_units
            self.services[unit] = ("active" if self.can_run(unit) else "failed") if is_wanted else "inactive"
        for gpu in self.gpus:
            gpu.lost = gpu.needs_cold_start = gpu.needs_cold_start and not cold
            gpu.utilisation, gpu.memory_in_use, gpu.xids = 0, 0, []
        self.infiniband.update(dict.fromkeys(self.hung_cards, "ACTIVE"))
        self.port_downs, self.hung_cards, self.dimm_errors, self.has_fatal_aer = {}, [], [0, 0], False
        self.has_blocked_task = self.has_driver_oops = False
        self.mounts = {point: state.replace("hung", "ok") for point, state in self.mounts.items()}
        self.load_driver()

    def replace_parts(self) -> None:
        self.infiniband.update(dict.fromkeys(self.bad_cables, "ACTIVE"))
        self.drives = {name: serial or f"S6CK{self.boots:02}{name[-1]}9" for name, serial in self.drives.items()}
        self.bad_cables, self.worn_drives = [], []
        self.has_bad_dimm = self.has_bad_psu = self.has_weak_cable = self.crashes = False

    def move_to_another_host(self) -> None:
        """What a cloud does when a guest is stopped and started. The kernel's state goes, and so do the GPUs."""
        self.boot(cold=True)
        self.actions[-1] = "replace"
        if not self.keeps_its_host:
            self.replace_parts()
            self.gpus = [it.replacement() for it in self.gpus]
            self.kernel_log, self.crashed_at = self.kernel_log[:1], []

    def can_run(self, service: str) -> bool:
        return service != FABRIC_MANAGER or self.needs_fabric_manager

    @property
    def needs_fabric_manager(self) -> bool:
        return bool(self.switches or self.bridge_ports)

    @property
    def fabric_state(self) -> int:
        """NVML's: not supported, in progress or completed."""
        has_fabric = self.architecture >= HOPPER and (self.needs_fabric_manager or self.cluster)
        return (3 if self.fabric_is_up else 2) if has_fabric else 0

    @property
    def has_lost_its_disk(self) -> bool:
        """Whether its latest boot began with an empty disk."""
        return self.is_diskless or self.actions[-1:] == ["replace"]

    def runs(self, service: str) -> bool:
        return self.services.get(service) == "active"

    @property
    def fabric_is_up(self) -> bool:
        return not self.needs_fabric_manager or self.runs(FABRIC_MANAGER)

    @property
    def holders(self) -> list[Process]:
        everything = [gpu.minor for gpu in self.gpus]
        daemons = {
            "nvidia-persistenced": (801, "nvidia-persiste", [gpu.minor for gpu in self.gpus if gpu.persistence]),
            # From Hopper on it has only the switches open.
            FABRIC_MANAGER: (802, "nv-fabricmanage", everything if self.architecture < HOPPER else []),
            DCGM: (803, "nv-hostengine", everything),
            "telegraf": (804, "telegraf", everything),
            "nvsm-core": (805, "nvsm_core", everything),
            IMEX: (806, "nvidia-imex", everything),
        }
        devices = {FABRIC_MANAGER: ["nvidia-nvlink", *(f"nvidia-nvswitch{at}" for at in range(len(self.switches)))]}
        running = [
            Process(*daemon, cgroup=f"/system.slice/{unit}.service", devices=devices.get(unit, []))
            for unit, daemon in daemons.items()
            if self.runs(unit)
        ]
        blocked = [Process(*BLOCKED_TASK, [], state="D")] * self.has_blocked_task
        return [*running, *blocked, *self.processes]

    @property
    def healthy(self) -> bool:
        problems = (
            *(gpu.is_sick for gpu in self.gpus),
            *(self.absent, self.switch_failed, self.bad_cables, self.hung_cards, self.has_weak_cable),
            *(self.has_bad_dimm, self.has_fatal_aer, self.has_bad_psu, self.worn_drives, not all(self.drives.values())),
            *(self.has_blocked_task, self.has_driver_oops, self.crashes, "hung" in self.mounts.values()),
            *(self.driver_hangs, self.driver_loaded != self.driver_on_disk, self.gdrdrv_file != self.gdrdrv_major),
            *(not self.fabric_is_up, self.services.get(IMEX) == "failed", self.imex_state != "READY"),
        )
        return self.reachable and not any(problems)
