"""The base class of a component: the code that reads and checks one kind of device other than the GPU."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, ClassVar, Collection, Iterable, Mapping, Sequence, TypeVar

from ..base.records import Record
from ..model.finding import Device, Finding, Verdict
from ..model.log_format import LogFormat
from ..model.node_history import Counter, NodeHistory
from ..model.runbooks import GPU_RESET, REBOOT
from ..model.settings import Settings
from ..model.snapshot import DeviceEvent, Reading, Snapshot
from .policy import Thresholds
from .rules.rule import Rule

R = TypeVar("R", bound=Record)
HOUR, DAY = 3600, 24 * 3600


class Depth(Enum):
    """How much of a node is read."""

    # The Slurm check, for which a job waits.
    QUICK = auto()
    # What the periodic Slurm check goes on with once Slurm has its verdict. It adds the components' slow sources.
    BACKGROUND = auto()
    # Also nvidia-smi, the journal, IMEX and all of the site's checks.
    FULL = auto()


@dataclass
class Request:
    """What a component is given to read a live node."""

    settings: Settings
    depth: Depth
    # It has the kernel log, unless the component may hang and so reads beside the other sources.
    snapshot: Snapshot

    @property
    def quick(self) -> bool:
        return self.depth is Depth.QUICK


@dataclass
class Evidence:
    """What a component judges."""

    snapshot: Snapshot
    history: NodeHistory
    settings: Settings
    limits: Thresholds
    # None for saved files, and after a failed read. Nothing may then be called missing.
    reading: Reading | None
    # What `Component.baseline` last gave. None the first time.
    baseline: Any
    has_gpu_fault: bool = False

    def records(self, kind: type[R]) -> list[R]:
        return [kind.from_dict(it) for it in self.reading or ()]

    def events(self, *kinds: str) -> list[DeviceEvent]:
        return [it for it in self.snapshot.log.device_events if it.kind in kinds]

    def has_ended(self, event: DeviceEvent, kind: str) -> bool:
        """Whether the same device has since logged an event of that kind."""
        return any(it.name == event.name and it.last > event.last for it in self.events(kind))

    def age(self, event: DeviceEvent) -> float:
        """Seconds since it was last logged. In a saved log every event counts as new."""
        return 0 if self.snapshot.is_saved else self.snapshot.uptime - event.last / 1e6

    def repeats(self, event: DeviceEvent, device: Device, seconds: float) -> int:
        """How often it was logged in that time, and since the device's repair. In a saved log, its worst such time."""
        if self.snapshot.is_saved:
            return max((sum(0 <= end - at <= seconds for at in event.times) for end in event.times), default=0)
        repaired_at = self.history.watermark(str(device), self.snapshot.boot_id) / 1e6
        return sum(at > max(self.snapshot.uptime - seconds, repaired_at) for at in event.times)

    def was_repaired(self, device: Device) -> bool:
        """Whether a repair of it has ended in this boot, or is being validated."""
        mark = self.history.watermarks.get(str(device))
        return bool(mark and mark.boot_id == self.snapshot.boot_id)

    def counter(self, device: Device, name: str) -> Counter:
        return self.history.counter(f"{device} {name}", self.snapshot.boot_id)

    def increase(self, device: Device, name: str, value: int, seconds: float) -> float:
        return self.counter(device, name).increase(value, self.snapshot.uptime, seconds, since_boot=False)


class Component:
    """Only collect may touch the node. The other methods are pure, and also run on the controller."""

    # The key of its reading in a snapshot and in `diagnose --json`, and of its baseline in the ledger.
    name: ClassVar[str]
    # Its name in messages.
    title: ClassVar[str]
    # A finding's `component`, and the `fault` of an alert whose name matches `alerts`.
    kind: ClassVar[str]
    # By the names under which runbook_rules can override them.
    rules: ClassVar[Mapping[str, Rule]]
    # A pattern for an alert's name, in lower-case letters only.
    alerts: ClassVar[str] = ""
    # The repairs that may fix its devices, weakest first. When all have failed, the node is quarantined.
    ladder: ClassVar[Sequence[str]] = ()
    log_formats: ClassVar[Sequence[LogFormat]] = ()
    # Its rules with which a node may stay in service, but fails a burn-in.
    not_accepted: ClassVar[Collection[str]] = ()

    def may_hang(self, request: Request) -> bool:
        """If so, collect runs in a child process with a deadline."""
        return False

    def collect(self, request: Request) -> Iterable[Record]:
        """An OSError or a ValueError makes the component one that could not be checked."""
        return ()

    def check(self, seen: Evidence) -> Iterable[Finding]:
        raise NotImplementedError

    def counters(self, seen: Evidence) -> Iterable[tuple[Device, str, int]]:
        """The error counters whose increase `check` asks for: each one's device, name and value."""
        return ()

    def baseline(self, seen: Evidence) -> Any:
        """The JSON value to remember about a node that has no fault."""

    def summary(self, reading: Reading, snapshot: Snapshot) -> str:
        """A few words for the heading of `diagnose`."""
        return ""

    def device(self, name: str) -> Device:
        return Device(self.kind, name)

    def fire(self, rule: str, device: Device | None, evidence: str, event: DeviceEvent | None = None) -> Finding:
        """The evidence should name the device."""
        found = self.rules[rule].fire(rule, "", None, [evidence, *([event.text] if event else [])])
        message, logged_at = f"{found.message} ({evidence})", event.last if event else None
        if event and event.is_of_earlier_boot and found.runbook in (GPU_RESET, REBOOT):
            found = replace(found, verdict=Verdict.DEGRADED, runbook=None, advice="")
            message += ", before the last reboot"
        return replace(found, device=device, message=message, logged_at=logged_at, ladder=list(self.ladder))
