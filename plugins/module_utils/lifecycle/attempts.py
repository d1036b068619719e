"""Records each action in the ledger as intent, issued and done.

A repair counts as tried, and so leads to a stronger one, only if there is proof that it happened.
"""

from __future__ import annotations

import contextlib
import signal
import time
from dataclasses import replace
from typing import Iterator, Sequence

from ..base import host
from ..evidence import kernel_log
from ..model.finding import Finding
from ..model.node_history import NodeHistory, Watermark
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..model.runbooks import POWER_CYCLE, is_site_runbook
from ..model.settings import Settings
from ..model.snapshot import Snapshot
from . import guards, lease, rollback
from .inspection import Inspection
from .ledger import Attempt, Ledger, Phase, load_ledger

_MAX_INTERRUPTED_TRIES = 2
# A boot that begins later than this after a power cycle was ordered has another cause.
_MAX_SECONDS_TO_BOOT = 3600


def may_begin(run: Run, settings: Settings) -> bool:
    """False if an earlier run has already issued an action. Raises Stop without the lease or the fence."""
    guards.stop_switch(settings)
    if lease.confirm(run, settings).unvalidated:
        run.note("act", "an action was issued already, so none is repeated")
        return False
    if not run.fenced:
        raise Stop(Reason.STEP_FAILED, "This run has not fenced the node. Act on it through a runbook.")
    return True


def inspect_again(run: Run, settings: Settings, moment: str) -> Inspection:
    """Inspect the node just before the action, since the fault may have changed during a long drain."""
    inspected = Inspection.of(load_ledger(), settings)
    with lease.held(run, settings) as ledger:
        inspected.record(ledger, settings)
    inspected.save_evidence(run, moment)
    run.remaining = inspected.diagnosis
    return inspected


def every_device(snapshot: Snapshot, history: NodeHistory) -> list[str]:
    present = [*(it.pci for it in snapshot.gpus), *(it.pci for it in snapshot.bus), *(it.pci for it in history.healthy)]
    return sorted({*present, *(entry.finding.gpu for entry in history.faults if entry.finding.gpu)})


def intent(run: Run, snapshot: Snapshot, devices: Sequence[str], retired: Sequence[str] = ()) -> Attempt:
    mark = Watermark(snapshot.boot_id, snapshot.log.position)
    serials = [gpu.serial for gpu in snapshot.gpus if gpu.serial and gpu.pci in devices]
    attempt = Attempt(run.id, run.incident, run.runbook, time.time(), Phase.INTENT, list(devices), mark, serials)
    attempt.retired, attempt.suspects, attempt.change = list(retired), run.suspect_names, run.change
    return attempt


def record_intent(
    run: Run, settings: Settings, snapshot: Snapshot, devices: Sequence[str], retired: Sequence[str] = ()
) -> None:
    with lease.held(run, settings) as ledger:
        others = [it for it in ledger.history.devices_repaired_by(run.runbook) if it not in devices]
        ledger.attempts.append(intent(run, snapshot, [*devices, *others], retired))


def is_at(phase: Phase, run: Run, settings: Settings) -> bool:
    """Whether this run's attempt is the latest, has no result yet, and is in this phase."""
    last = lease.confirm(run, settings).attempts[-1:]
    return [(it.run, it.phase, it.result) for it in last] == [(run.id, phase, None)]


def advance(run: Run, settings: Settings, phase: Phase) -> None:
    """Move the attempt to this phase. Errors logged so far belong to the old fault or to the action itself."""
    position = kernel_log.log_position(settings.probe_timeout)
    with lease.held(run, settings) as ledger:
        attempt = ledger.attempts[-1]
        attempt.phase = phase
        attempt.mark = replace(attempt.mark, position=max(position, attempt.mark.position))


def complete(run: Run, settings: Settings, summary: str) -> None:
    advance(run, settings, Phase.DONE)
    run.acted = True
    restored = rollback.restore(run, settings)
    if restored.failed:
        advice = "Fix the cause and run again; the action will not be repeated."
        raise Stop(
            Reason.RESTORE_FAILED,
            f"The action succeeded, but these were not restored: {'; '.join(restored.failed)}. {advice}",
        )
    run.note("act", summary + (f"; restored {rollback.summarise(restored.done)}" if restored.done else ""))


@contextlib.contextmanager
def restoring_on_failure(run: Run, settings: Settings) -> Iterator[None]:
    """If the block raises Stop, record the attempt as failed and roll back."""
    # A dropped SSH connection must not interrupt the rollback.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        yield
    except Stop as stop:
        with lease.held(run, settings) as ledger:
            ledger.attempts[-1].result = stop.reason.value
        restored = rollback.restore(run, settings)
        rollback_result = (
            f" Not restored: {'; '.join(restored.failed)}." if restored.failed else " All that was stopped is restored."
        )
        raise Stop(stop.reason, stop.message + rollback_result) from stop


def review_interrupted(ledger: Ledger, inspected: Inspection, settings: Settings) -> bool:
    """Decide whether a killed run's action took place. True if there is no proof, so this run may retry it."""
    attempt = ledger.unvalidated
    if not attempt or attempt.phase is not Phase.ISSUED:
        return False
    has_booted = inspected.snapshot.boot_id != attempt.mark.boot_id
    if attempt.awaits_boot:
        counts = has_booted or restart_is_under_way(attempt, settings)
    elif has_booted or _symptoms_are_gone(attempt, ledger, inspected):
        attempt.phase, counts = Phase.DONE, True
    else:
        # A site's role may not be safe to repeat, so validation decides.
        counts = is_site_runbook(attempt.runbook)
    if not counts:
        attempt.result = Reason.ACT_UNPROVEN.value
    return not counts


def restart_is_under_way(attempt: Attempt, settings: Settings) -> bool:
    """Whether a node that still answers from its old boot is shutting down."""
    if attempt.is_accepted or lease.is_restart_locked():
        return True
    return host.run(["systemctl", "is-system-running"], settings.probe_timeout).output.strip() == "stopping"


def require_a_try_left(run: Run, ledger: Ledger) -> None:
    unproven = [it for it in ledger.attempts if it.runbook == run.runbook and it.result == Reason.ACT_UNPROVEN.value]
    if is_site_runbook(run.runbook) and ledger.attempts[-1:] == unproven[-1:] != [] and not run.force:
        raise not_proven(run.runbook)
    if sum(it.incident == run.incident for it in unproven) >= _MAX_INTERRUPTED_TRIES:
        advice = "Find out what interrupts it, and then run the playbook by hand."
        raise Stop(Reason.ACT_UNPROVEN, f"{run.runbook} was cut short twice, and the fault is still there. {advice}")


def not_proven(runbook: str) -> Stop:
    advice = "Undo what it left, and run gpu_reset; or run it again with -e runbook_force=true."
    return Stop(Reason.ACT_UNPROVEN, f"{runbook} did not run to its end, and the fault is still there. {advice}")


def explain_boot(run: Run, other_cause: str, settings: Settings) -> None:
    """Discount an unconfirmed power cycle if the new boot has another cause, such as a crash or a person."""
    with lease.held(run, settings) as ledger:
        attempt = ledger.unvalidated
        if not attempt or attempt.runbook != POWER_CYCLE:
            return
        delay = time.time() - host.uptime() - (attempt.down_since or attempt.started_at)
        if other_cause or delay > _MAX_SECONDS_TO_BOOT:
            attempt.result, run.resumed_runbook = Reason.ACT_UNPROVEN.value, None
            why = f"the BMC gives its cause as {other_cause}" if other_cause else f"it began {delay:.0f} s later"
            run.note("act", f"this boot does not count as the power cycle, since {why}")


def _symptoms_are_gone(attempt: Attempt, ledger: Ledger, inspected: Inspection) -> bool:
    """Ignores the kernel log, which keeps an Xid after a reset has cured it."""

    def is_symptom(fault: Finding) -> bool:
        return fault.logged_at is None and not fault.retirable and fault.target in (None, *attempt.devices)

    # A later one may be the repair's own doing, such as the Fabric Manager that it stopped, and goes with the rollback.
    had_symptoms = any(is_symptom(it.finding) for it in ledger.history.faults if it.opened_at <= attempt.started_at)
    return had_symptoms and not any(map(is_symptom, inspected.diagnosis.faults))
