"""What a look tells a run besides the diagnosis: the suspect boards, their past, and the work that hangs on them."""

from __future__ import annotations

from ..base.outcome import Reason
from ..base.settings import Settings
from ..diagnosis import ladder
from ..diagnosis.finding import RETURNS, RMA, Diagnosis
from ..diagnosis.memory import KnownGpu, Memory
from ..evidence import services
from ..evidence.snapshot import Snapshot
from . import idleness
from .ledger import Attempt, Ledger
from .run import Run

_LOSSES = ("gpu_lost", "fallen_off_bus", "xid_79", "driver_hang")


def tell(run: Run, snapshot: Snapshot, diagnosis: Diagnosis, book: Ledger, settings: Settings) -> None:
    run.diagnosis, run.hostname = diagnosis, snapshot.hostname
    run.boot_id, run.uptime = snapshot.boot_id, snapshot.uptime
    on_bus = sum(not device.is_switch for device in snapshot.bus)
    run.gpu_count = settings.expected_gpus or max(on_bus, len(snapshot.gpus), len(book.memory.healthy))
    run.mig_gpus = sum(gpu.uses_mig for gpu in snapshot.gpus)
    run.suspects = suspects(diagnosis, snapshot, book.memory, run.gpu)
    returns = (it.started_at for it in book.attempts if it.runbook in RETURNS and _worked(it))
    run.probation_since = max((snapshot.taken_at - settings.probation, 0, *returns))
    past = [it for it in book.attempts if it.started_at > run.probation_since and _was_about(it, run.suspects)]
    run.failed = [it.runbook for it in past if it.has_failed]
    run.on_probation = [it.runbook for it in past if _worked(it) and it.devices != it.retired]
    run.next_runbook = ladder.choose(diagnosis, run.failed, run.on_probation)
    run.tested_at, run.arrival = book.tested_at, book.arrival
    run.hindrance = idleness.hindrance(snapshot, diagnosis, book, settings)
    _find_hung_work(run, snapshot, diagnosis, settings)


def suspects(diagnosis: Diagnosis, snapshot: Snapshot, memory: Memory, named: str | None = None) -> list[KnownGpu]:
    """A lost GPU cannot say its serial, so that comes from when it was healthy."""
    faults = [it for it in diagnosis.faults if it.runbook == RMA] or diagnosis.faults
    addresses = [named] if named else dict.fromkeys(fault.gpu for fault in faults if fault.gpu)
    found = []
    for address in addresses:
        gpu = snapshot.gpu(address)
        found.append(
            KnownGpu.of(gpu)
            if gpu and gpu.serial
            else memory.known(address) or KnownGpu(address, gpu.uuid if gpu else "")
        )
    return found


def _worked(attempt: Attempt) -> bool:
    return bool(attempt.result and Reason(attempt.result) is Reason.REPAIRED)


def _was_about(attempt: Attempt, boards: list[KnownGpu]) -> bool:
    """A new board starts clean, and so does one that was only reset along with its peer."""
    if attempt.suspects is None:
        return False
    return any(board.identity in attempt.suspects for board in boards) if boards else not attempt.suspects


def _find_hung_work(run: Run, snapshot: Snapshot, diagnosis: Diagnosis, settings: Settings) -> None:
    run.has_lost_gpu = any(fault.rule in _LOSSES and not fault.retirable for fault in diagnosis.faults)
    stalled = {it.gpu for it in diagnosis.findings if it.rule == "software_stall"}
    if run.has_lost_gpu or stalled:
        sound = {gpu.minor for gpu in snapshot.gpus if not gpu.lost and gpu.pci not in stalled}
        users = services.users(snapshot.holders, settings.services)
        run.hung_work = [key for it in users if not sound.issuperset(it.minors) for key in it.work_keys]
