"""The ledger: a file on the node with its lease, faults, repair attempts and rollback list. It survives reboots."""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Iterator, List, Optional, TextIO

from ..base import host
from ..base.probe import ProcessId
from ..base.records import STORED_AS, Record
from ..model.node_history import NodeHistory, Watermark
from ..model.outcome import Reason, Stop
from ..model.run import Arrival
from ..model.runbooks import RETURNS
from ..model.snapshot import Mig

FORMAT = 1
_FOLDER = "/var/lib/gpu-runbooks"
# Stands in for a ledger that is removed or emptied: a whole copy during a repair, and otherwise its watermarks.
_BACKUP = "/run/gpu-runbooks/ledger.json"
_ATTEMPTS_KEPT = 200
_LOCK_SECONDS = 30


@dataclass
class Lease(Record):
    run: str
    runbook: str
    expires_at: float
    owner: Optional[ProcessId] = None
    incident: str = ""


@dataclass
class Repair(Record):
    """Open from before the fence until the node is released."""

    run: str
    incident: str
    runbook: str
    since: float
    # Where the kernel log ended when it began, or when a person last handed the node over. None if the node was down.
    mark: Optional[Watermark] = None
    # The node is being drained for maintenance, and none of the change's tasks has started.
    is_unchanged: bool = False


class Phase(Enum):
    INTENT = "intent"
    ISSUED = "issued"
    DONE = "done"


@dataclass
class Attempt(Record):
    run: str
    incident: str
    runbook: str
    started_at: float
    phase: Phase
    # The devices whose faults it should cure, and the place in the log after which their errors are new.
    devices: List[str]
    mark: Watermark
    serials: List[str] = field(default_factory=list)
    # Among the devices, the GPUs that passed a test in place of a repair.
    retired: List[str] = field(default_factory=list)
    # A reason code, once the attempt has failed or been validated.
    result: Optional[str] = None
    # The GPUs that the attempt was for. Empty for a fault of the whole node; None if there was no fault.
    suspects: Optional[List[str]] = None
    restarts: bool = False
    change: str = ""
    # For the power cycle of a dead node: the time in its fence, which keeps it from being recorded twice.
    down_since: int = 0
    # The reboot command has returned.
    is_accepted: bool = False

    @property
    def has_failed(self) -> bool:
        return self.result is not None and Reason(self.result).status.climbs

    @property
    def awaits_boot(self) -> bool:
        return self.restarts and self.phase is Phase.ISSUED and self.result is None


class RollbackKind(Enum):
    SERVICE = "service"
    MODULE = "module"
    PERSISTENCE = "persistence"
    POWER_LIMIT = "power_limit"
    MIG = "mig"


@dataclass
class RollbackItem(Record):
    """One piece of the node's state, recorded before a repair changes it."""

    kind: RollbackKind
    # A unit, a module or a GPU's UUID.
    target: str
    arguments: List[str] = field(default_factory=list)
    mig: Optional[Mig] = None

    @property
    def is_gpu_setting(self) -> bool:
        return self.kind not in (RollbackKind.SERVICE, RollbackKind.MODULE)


@dataclass
class Ledger(Record):
    format: int = FORMAT
    epoch: int = 0
    lease: Optional[Lease] = None
    repair: Optional[Repair] = None
    attempts: List[Attempt] = field(default_factory=list)
    rollback: List[RollbackItem] = field(default_factory=list, metadata={STORED_AS: "debts"})
    history: NodeHistory = field(default_factory=NodeHistory, metadata={STORED_AS: "memory"})
    stuck_probes: List[ProcessId] = field(default_factory=list)
    # The named changes that maintain has made here.
    changes: List[str] = field(default_factory=list)
    # When the node last had a deep test or a burn-in, whatever the result.
    tested_at: Optional[float] = None
    arrival: Optional[Arrival] = None
    is_quarantined: bool = False

    @property
    def is_out(self) -> bool:
        """Whether the node has still to be validated, as far as the ledger can tell."""
        return bool(self.repair or self.is_quarantined or (self.lease and self.lease.runbook in RETURNS))

    @property
    def unvalidated(self) -> Attempt | None:
        """The last attempt, if it may have acted and nobody has validated it."""
        last = self.attempts[-1] if self.attempts else None
        return last if last and last.result is None and last.phase is not Phase.INTENT else None


class LedgerUnwritable(Stop):
    def __init__(self, error: OSError) -> None:
        super().__init__(Reason.LEDGER_UNUSABLE, f"The ledger cannot be written ({error}). Check sudo and the disk.")


def state_file(name: str) -> Path:
    return host.path(f"{_FOLDER}/{name}")


def filesystem() -> str:
    """The type of the filesystem that holds the ledger."""
    root = host.path("/")
    # A mount point is never resolved: that would hang with a dead file server.
    folder, found = root / state_file("").resolve().relative_to(root.resolve()), (0, "")
    for _, point, kind, _ in host.mounts():
        # Of two mounts on one point, the later hides the earlier.
        if host.path(point) in (folder, *folder.parents) and len(point) >= found[0]:
            found = (len(point), kind)
    return found[1]


def lock_file(name: str) -> TextIO:
    state_file("").mkdir(parents=True, exist_ok=True, mode=0o750)
    return state_file(name).open("a")


def load_ledger() -> Ledger:
    source = state_file("ledger.json")
    try:
        stored = _content(source) or _content(host.path(_BACKUP))
        if not stored:
            return Ledger()
        data = json.loads(stored)
        if data["format"] > FORMAT:
            raise Stop(Reason.LEDGER_UNUSABLE, f"{source} was written by a newer release. Upgrade the collection.")
        return Ledger.from_dict(data)
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        advice = "Repair it, or move it away to make the node forget its history."
        raise Stop(Reason.LEDGER_UNUSABLE, f"{source} cannot be read ({error!r}). {advice}") from error


@contextlib.contextmanager
def update_ledger() -> Iterator[Ledger]:
    """Read, change and sync under a lock. An exception writes nothing."""
    try:
        with lock_file("ledger.lock") as lock:
            if not host.poll(lambda: host.try_lock(lock.fileno()), bool, _LOCK_SECONDS, longest_pause=0.05):
                raise Stop(Reason.LEDGER_UNUSABLE, f"Another process keeps {lock.name} locked. End it and run again.")
            ledger = load_ledger()
            yield ledger
            del ledger.attempts[:-_ATTEMPTS_KEPT]
            text = json.dumps(ledger.to_dict(), indent=1)
            host.write_durably(state_file("ledger.json"), text)
            is_under_repair = ledger.lease or ledger.rollback or ledger.unvalidated
            _back_up(text if is_under_repair else _only_watermarks(ledger))
    except OSError as error:
        raise LedgerUnwritable(error) from error


def _content(source: Path) -> bytes:
    """A crash can leave a file empty or full of zeros, which counts as no file."""
    return source.read_bytes().strip(b"\0 \t\r\n") if source.exists() else b""


def _only_watermarks(ledger: Ledger) -> str:
    """Without them, each Xid that was repaired in this boot would count as a new fault."""
    watermarks = ledger.history.watermarks
    return json.dumps(Ledger(history=NodeHistory(watermarks=watermarks)).to_dict()) if watermarks else ""


def _back_up(text: str) -> None:
    """Not atomic, since /run does not survive a crash anyway. A failure here must not stop a repair."""
    backup = host.path(_BACKUP)
    with contextlib.suppress(OSError):
        if text:
            backup.parent.mkdir(exist_ok=True, mode=0o750)
            backup.write_text(text, encoding="utf-8")
        else:
            backup.unlink()
