"""The first runbook that a payload alone suggests. A run looks at the node before it believes this."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.finding import Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.policy import Policy
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.rules import xid

from ..intake.signal import Fault, Runbook, Signal

_FOR_FAULT: dict[Fault | None, tuple[Runbook, str]] = {
    Fault.ECC_UNCORRECTABLE: (Runbook.GPU_RESET, "an uncorrectable memory error needs a reset"),
    Fault.REMAP_PENDING: (Runbook.PAGE_RETIREMENT, "a pending remap has to be activated"),
    Fault.REMAP_FAILURE: (Runbook.RMA, "a failed remap cannot be repaired on site"),
    Fault.GPU_LOST: (Runbook.DRAIN_AND_REBOOT, "a lost GPU cannot be reset"),
    Fault.DRIVER_HANG: (Runbook.DRAIN_AND_REBOOT, "a hung driver can be neither reset nor unloaded"),
    Fault.DRIVER_MISMATCH: (Runbook.DRIVER_RELOAD, "the driver on disk has to be loaded"),
    Fault.THERMAL: (Runbook.POWER_CAP, "less power keeps a hot GPU in service"),
    Fault.NVLINK: (Runbook.GPU_RESET, "a reset trains NVLinks again"),
}


@dataclass(frozen=True)
class Suggestion:
    node: str
    gpu: str | None
    runbook: str | None
    reason: str


def suggest(signals: Iterable[Signal], policy_of: Callable[[str], Policy] = lambda node: Policy()) -> list[Suggestion]:
    """One for each signal, less the repeats."""
    return list(
        dict.fromkeys(
            Suggestion(signal.node, signal.gpu, *_choose(signal, policy_of(signal.node))) for signal in signals
        )
    )


def _choose(signal: Signal, policy: Policy) -> tuple[str | None, str]:
    if signal.runbook is Runbook.BURN_IN:
        return signal.runbook, "requested; the runner only looks, and leaves the playbook to a person"
    if signal.runbook:
        return signal.runbook, "requested; the guards still apply"
    if signal.xid and signal.fault in (None, Fault.XID, Fault.UNKNOWN):
        found = policy.apply(xid.for_xid(signal.xid).fire(f"xid_{signal.xid}", f"Xid {signal.xid}", None))
        runbook = Runbook.INVESTIGATE if found.verdict is Verdict.UNKNOWN else found.runbook
        return runbook, "; ".join((found.message, *found.evidence))
    return _FOR_FAULT.get(signal.fault, (Runbook.INVESTIGATE, "only the node can say what this needs"))
