"""Where an incident's time went. Every second from its start to its end is in one phase."""

from __future__ import annotations

from collections import defaultdict

from ansible_collections.gpu.runbooks.plugins.module_utils.base.outcome import Reason

from ..intake.signal import Runbook
from ..store.past import Outline, Played

PHASES = (
    "detection",
    "investigation",
    "diagnosis",
    "approval",
    "drain",
    "remediation",
    "validation",
    "waiting",
    "held",
)
# Any other step of a playbook is remediation.
_OF_A_STEP = {
    "investigate": "investigation",
    "scheduler": "investigation",
    "history": "diagnosis",
    "precheck": "diagnosis",
    "fence": "drain",
    "drain": "drain",
    "validate": "validation",
    "release": "validation",
}
_DRAINING, _INTERRUPTED = Reason.JOBS_RUNNING.value, Reason.INTERRUPTED.value


def split(incident: Outline, began_at: float | None, resolved_at: float) -> dict[str, float]:
    """Seconds in each phase that it went through. If nothing dates the fault, there is no detection."""
    seconds: dict[str, float] = defaultdict(float)
    if began_at is not None:
        seconds["detection"] = incident.opened_at - began_at
    clock, reason = incident.opened_at, None
    worked_until = max(clock, min(incident.ended_at or resolved_at, resolved_at))
    for attempt in incident.attempts:
        # Looks at a held node are part of the hold.
        if attempt.started_at > worked_until:
            break
        start = max(clock, attempt.started_at)
        _add_gap(seconds, incident, clock, start, reason)
        clock, reason = max(start, min(attempt.ended_at or start, worked_until)), attempt.reason
        _add_attempt(seconds, attempt, clock - start)
    _add_gap(seconds, incident, clock, worked_until, reason)
    if resolved_at > worked_until:
        seconds["held"] += resolved_at - worked_until
    return seconds


def _add_attempt(seconds: dict[str, float], attempt: Played, length: float) -> None:
    phase = "investigation" if attempt.runbook == Runbook.INVESTIGATE else "waiting"
    for step, taken in attempt.phases.items():
        # The steps are timed by another clock, which starts a moment earlier.
        phase, taken = _OF_A_STEP.get(step, "remediation"), min(taken, length)
        seconds[phase] += taken
        length -= taken
    # What is left is the playbook's own ending, or the time until a dead runner was noticed.
    seconds["waiting" if attempt.reason == _INTERRUPTED else phase] += length


def _add_gap(seconds: dict[str, float], incident: Outline, start: float, end: float, after: str | None) -> None:
    left = end - start
    for asked, answered in incident.requests:
        if (waited := min(left, min(answered, end) - max(asked, start))) > 0:
            seconds["approval"] += waited
            left -= waited
    if left > 0:
        is_held = incident.held_at and any(start <= at < end for at in incident.held_at)
        seconds["held" if is_held else "drain" if after == _DRAINING else "waiting"] += left
