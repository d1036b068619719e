"""Which repair comes next: reset, reboot, power cycle, RMA. What has failed is not tried again."""

from __future__ import annotations

from typing import Collection

from ..model.finding import Diagnosis
from ..model.runbooks import (
    DRIVER_RELOAD,
    GPU_RESET,
    HEALTH_CHECK,
    PAGE_RETIREMENT,
    POWER_CYCLE,
    QUARANTINE,
    REBOOT,
    RESTART_JOB,
    RMA,
    is_site_runbook,
)

_RUNGS = {GPU_RESET: 0, PAGE_RETIREMENT: 0, DRIVER_RELOAD: 0, REBOOT: 1, POWER_CYCLE: 2, RMA: 3}
_BY_RUNG = (GPU_RESET, REBOOT, POWER_CYCLE, RMA, RMA)
# These need a person's leave unless the site says otherwise.
DRASTIC = (REBOOT, POWER_CYCLE, RMA, RESTART_JOB)
# Needing one of these again soon is normal: several remaps in a row, or another driver upgrade.
_ROUTINE = (PAGE_RETIREMENT, DRIVER_RELOAD)


def rung(runbook: str | None) -> int | None:
    """A site's own runbook stands in for the reset."""
    return 0 if is_site_runbook(runbook) else _RUNGS.get(runbook or "")


def choose(diagnosis: Diagnosis, failed: Collection[str], on_probation: Collection[str]) -> str | None:
    """on_probation has the repairs that seemed to work on this board a short while ago."""
    first, lowest = diagnosis.runbook, rung(diagnosis.runbook)
    if lowest is None:
        return first
    is_confirmed = any(not fault.retirable or fault.logged_at is not None for fault in diagnosis.faults)
    relapses = [name for name in on_probation if is_confirmed and not {first, name} & set(_ROUTINE)]
    reached = max((it for it in map(rung, (*failed, *relapses)) if it is not None), default=-1)
    chosen = first if reached < lowest else _BY_RUNG[reached + 1]
    # A fault that lies with no board, such as a driver's, cannot be sent back to the vendor.
    return QUARANTINE if chosen == RMA and not any(fault.gpu for fault in diagnosis.faults) else chosen


def finisher(unfinished: str | None) -> str | None:
    """With no fault left, any repair only validates and releases. What a person began is theirs to finish."""
    is_ours = unfinished == HEALTH_CHECK or (rung(unfinished) is not None and unfinished != RMA)
    return GPU_RESET if is_ours else None
