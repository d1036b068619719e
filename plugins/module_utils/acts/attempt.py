"""The ledger's side of every act: intent, issued, done. So no proven act is repeated, and each is undone."""

from __future__ import annotations

import contextlib
import signal
import time
from dataclasses import replace
from typing import Iterator, Sequence

from ..base.outcome import Reason, Stop
from ..base.settings import Settings
from ..diagnosis.memory import Memory, Watermark
from ..evidence import collect
from ..evidence.snapshot import Snapshot
from ..repair import debts, guards, lease, ledger
from ..repair.inspection import Inspection
from ..repair.ledger import Attempt, Phase
from ..repair.run import Run


def may_begin(run: Run, settings: Settings) -> bool:
    guards.stop_switch(settings)
    if lease.confirm(run, settings).unjudged:
        run.note("act", "an action was issued already, so none is repeated")
        return False
    if not run.fenced:
        raise Stop(Reason.STEP_FAILED, "This run has not fenced the node. Act on it through a runbook.")
    return True


def look_again(run: Run, settings: Settings, moment: str) -> Inspection:
    """A drain can be long, and the fault may have grown or gone meanwhile."""
    seen = Inspection.of(ledger.load(), settings)
    with lease.held(run, settings) as book:
        seen.enter(book, settings)
    seen.keep_as_evidence(run, moment)
    run.remaining = seen.diagnosis
    return seen


def every_device(snapshot: Snapshot, memory: Memory) -> list[str]:
    present = [*(it.pci for it in snapshot.gpus), *(it.pci for it in snapshot.bus), *(it.pci for it in memory.healthy)]
    return sorted({*present, *(entry.finding.gpu for entry in memory.faults if entry.finding.gpu)})


def intent(run: Run, snapshot: Snapshot, devices: Sequence[str], retired: Sequence[str] = ()) -> Attempt:
    mark = Watermark(snapshot.boot_id, snapshot.log.position)
    serials = [gpu.serial for gpu in snapshot.gpus if gpu.serial and gpu.pci in devices]
    attempt = Attempt(run.id, run.incident, run.runbook, time.time(), Phase.INTENT, list(devices), mark, serials)
    attempt.retired, attempt.suspects, attempt.change = list(retired), run.suspect_names, run.change
    return attempt


def record_intent(
    run: Run, settings: Settings, snapshot: Snapshot, devices: Sequence[str], retired: Sequence[str] = ()
) -> None:
    with lease.held(run, settings) as book:
        book.attempts.append(intent(run, snapshot, devices, retired))


def is_at(phase: Phase, run: Run, settings: Settings) -> bool:
    last = lease.confirm(run, settings).attempts[-1:]
    return [(it.run, it.phase, it.result) for it in last] == [(run.id, phase, None)]


def advance(run: Run, settings: Settings, phase: Phase) -> None:
    """Errors that the device logged up to now are the old fault's, or the act's own noise."""
    position = collect.log_position(settings.probe_timeout)
    with lease.held(run, settings) as book:
        attempt = book.attempts[-1]
        attempt.phase = phase
        attempt.mark = replace(attempt.mark, position=max(position, attempt.mark.position))


def complete(run: Run, settings: Settings, summary: str) -> None:
    advance(run, settings, Phase.DONE)
    run.acted = True
    repaid = debts.repay(run, settings)
    if repaid.failed:
        advice = "Fix the cause and run again; the action will not be repeated."
        raise Stop(Reason.RESTORE_FAILED, f"Done, but not restored: {'; '.join(repaid.failed)}. {advice}")
    run.note("act", summary + (f"; restored {debts.summarise(repaid.done)}" if repaid.done else ""))


@contextlib.contextmanager
def restoring_on_failure(run: Run, settings: Settings) -> Iterator[None]:
    # A dropped connection must not cut the restoring short.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        yield
    except Stop as stop:
        with lease.held(run, settings) as book:
            book.attempts[-1].result = stop.reason.value
        repaid = debts.repay(run, settings)
        left = f" Not restored: {'; '.join(repaid.failed)}." if repaid.failed else " All that was stopped is restored."
        raise Stop(stop.reason, stop.message + left) from stop
