"""Chooses the next repair. A repair that has failed is not tried again."""

from __future__ import annotations

from typing import Collection, Sequence

from ..model.finding import Diagnosis
from ..model.runbooks import (
    GPU_RESET,
    HEALTH_CHECK,
    POWER_CYCLE,
    QUARANTINE,
    REBOOT,
    REPLACE_NODE,
    RMA,
    SERVICE_RESTART,
    spec_of,
)

# For faults of a GPU or of the whole node. A fault of another device carries its component's ladder.
_GPU_LADDER = (GPU_RESET, REBOOT, POWER_CYCLE, RMA)


def rung(runbook: str | None) -> int | None:
    return spec_of(runbook).rung


def is_repair(runbook: str | None) -> bool:
    """Whether it acts on the node. An RMA is on the ladder too, but only files a case."""
    return rung(runbook) is not None and runbook != RMA


def choose(
    diagnosis: Diagnosis, failed: Collection[str], on_probation: Collection[str], *, is_guest: bool = False
) -> str | None:
    """on_probation lists the repairs that recently seemed to work on the same hardware."""
    tried = {*failed, *on_probation}
    if diagnosis.runbook == SERVICE_RESTART:
        # A daemon's trouble is on the disk, which neither a power cut nor another host changes.
        return next((name for name in (SERVICE_RESTART, REBOOT) if name not in tried), QUARANTINE)
    chosen = _climb(diagnosis, {*failed} - {SERVICE_RESTART}, {*on_probation} - {SERVICE_RESTART})
    if not (is_guest and chosen in (POWER_CYCLE, RMA)):
        return chosen
    return QUARANTINE if REPLACE_NODE in failed else REPLACE_NODE


def _climb(diagnosis: Diagnosis, failed: Collection[str], on_probation: Collection[str]) -> str | None:
    first, lowest = diagnosis.runbook, rung(diagnosis.runbook)
    if lowest is None:
        return first
    is_confirmed = any(not fault.retirable or fault.logged_at is not None for fault in diagnosis.faults)
    relapses = [
        name for name in on_probation if is_confirmed and not (spec_of(first).is_routine or spec_of(name).is_routine)
    ]
    reached = max((it for it in map(rung, (*failed, *relapses)) if it is not None), default=-1)
    leading = [it for it in diagnosis.faults if it.runbook == first]
    # A GPU that has left the bus keeps its own ladder, although its PCIe port reports an error too.
    if leading and all(it.device for it in leading):
        return first if reached < lowest or first == RMA else _above(reached, leading[0].ladder)
    chosen = first if reached < lowest else _above(reached, _GPU_LADDER)
    # A fault of the whole node, such as the driver's, leaves no part to send to the vendor.
    return QUARANTINE if chosen == RMA and not any(fault.gpu for fault in diagnosis.faults) else chosen


def _above(reached: int, ladder: Sequence[str]) -> str:
    """A ladder that does not end in an RMA ends in quarantine."""
    return next((name for name in ladder if name == RMA or (rung(name) or 0) > reached), QUARANTINE)


def finisher(unfinished: str | None) -> str | None:
    """The runbook that validates and releases a node with no fault left. None if an operator must finish the run."""
    is_automatic = unfinished == HEALTH_CHECK or is_repair(unfinished)
    return GPU_RESET if is_automatic else None
