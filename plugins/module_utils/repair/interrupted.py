"""An act that a killed run issued may or may not have happened. Only one that is proven uses up its rung."""

from __future__ import annotations

import time

from ..base import host
from ..base.outcome import Reason, Stop
from ..base.settings import Settings
from ..diagnosis.finding import POWER_CYCLE, Finding, is_sites
from . import lease
from .inspection import Inspection
from .ledger import Attempt, Ledger, Phase
from .run import Run

_TRIES = 2
# A boot that begins later than this after a power cycle was ordered has another cause.
_BOOT_FOLLOWS_WITHIN = 3600


def review(book: Ledger, seen: Inspection, settings: Settings) -> bool:
    """Whether the issued act is now known not to count, so that this run may try it again."""
    attempt = book.unjudged
    if not attempt or attempt.phase is not Phase.ISSUED:
        return False
    has_booted = seen.snapshot.boot_id != attempt.mark.boot_id
    if attempt.awaits_boot:
        counts = has_booted or restart_is_under_way(attempt, settings)
    elif has_booted or _symptoms_are_gone(attempt, book, seen):
        attempt.phase, counts = Phase.DONE, True
    else:
        # A site's role may not be safe to repeat, so validation decides.
        counts = is_sites(attempt.runbook)
    if not counts:
        attempt.result = Reason.ACT_UNPROVEN.value
    return not counts


def restart_is_under_way(attempt: Attempt, settings: Settings) -> bool:
    """For a node that still answers from the boot in which its restart was issued."""
    if attempt.is_accepted or lease.is_restart_locked():
        return True
    return host.run(["systemctl", "is-system-running"], settings.probe_timeout).output.strip() == "stopping"


def require_a_try_left(run: Run, book: Ledger) -> None:
    unproven = [it for it in book.attempts if it.runbook == run.runbook and it.result == Reason.ACT_UNPROVEN.value]
    if is_sites(run.runbook) and book.attempts[-1:] == unproven[-1:] != [] and not run.force:
        raise not_proven(run.runbook)
    if sum(it.incident == run.incident for it in unproven) >= _TRIES:
        advice = "Find out what ends its runs, and then run the playbook by hand."
        raise Stop(Reason.ACT_UNPROVEN, f"{run.runbook} was cut short twice, and the fault is still there. {advice}")


def not_proven(runbook: str) -> Stop:
    advice = "Undo what it left, and run gpu_reset; or run it again with -e runbook_force=true."
    return Stop(Reason.ACT_UNPROVEN, f"{runbook} did not run to its end, and the fault is still there. {advice}")


def explain_boot(run: Run, other_cause: str, settings: Settings) -> None:
    """For a new boot after a power cycle that nobody saw the BMC accept. It may be a crash's, or a person's."""
    with lease.held(run, settings) as book:
        attempt = book.unjudged
        if not attempt or attempt.runbook != POWER_CYCLE:
            return
        delay = time.time() - host.uptime() - (attempt.down_since or attempt.started_at)
        if other_cause or delay > _BOOT_FOLLOWS_WITHIN:
            attempt.result, run.resumed_runbook = Reason.ACT_UNPROVEN.value, None
            why = f"the BMC gives its cause as {other_cause}" if other_cause else f"it began {delay:.0f} s later"
            run.note("act", f"this boot does not count as the power cycle, since {why}")


def _symptoms_are_gone(attempt: Attempt, book: Ledger, seen: Inspection) -> bool:
    """The kernel log cannot tell, since it keeps an Xid after a reset too."""

    def is_symptom(fault: Finding) -> bool:
        return fault.logged_at is None and not fault.retirable and fault.gpu in (None, *attempt.devices)

    had_symptoms = any(is_symptom(entry.finding) for entry in book.memory.faults)
    return had_symptoms and not any(map(is_symptom, seen.diagnosis.faults))
