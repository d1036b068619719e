"""Which runbook comes next: for an incident, or for a payload alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis import ladder
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.policy import Policy
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.rules import xid
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis, Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason, Status

from ..model.incident import Attempt, Incident
from ..model.signal import Fault, Runbook, Signal
from ..model.telemetry import Slowdown

# A runbook may come round once more, for a fault that its first run uncovered on another GPU.
_RUNS_ALLOWED = 2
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


def for_fault(incident: Incident, latest: Attempt, diagnosis: Diagnosis) -> str | None:
    """None where a person has to go on."""
    if any(signal.runbook is Runbook.QUARANTINE for signal in incident.signals):
        return Runbook.QUARANTINE
    refused = {it.runbook for it in incident.repairs if it.reason is Reason.WRONG_RUNBOOK}
    judged = [it for it in incident.repairs if it.reason is not Reason.WRONG_RUNBOOK]
    failed = {it.tried for it in judged if it.reason and it.reason.status.climbs}
    failed |= {*latest.run.failed, *refused & {diagnosis.runbook or ""}}
    probation = [name for attempt in incident.attempts if attempt.is_inspection for name in attempt.run.on_probation]
    chosen = ladder.choose(diagnosis, failed, probation)
    chosen = _requested(incident, chosen, failed | refused) or chosen
    uncovering = [it for it in incident.repairs if it.runbook == chosen and it.reason is Reason.OTHER_FAULT]
    return None if len(uncovering) >= _RUNS_ALLOWED and not latest.is_inspection else chosen


def for_unreachable(incident: Incident) -> str | None:
    """A node that is wanted out may be off because someone has their hands in it, so it is only fenced."""
    is_spent = any(it.tried == Runbook.POWER_CYCLE and it.reason is Reason.BOOT_TIMED_OUT for it in incident.repairs)
    is_wanted_out = any(signal.runbook in (Runbook.QUARANTINE, Runbook.RMA) for signal in incident.signals)
    return None if is_spent else Runbook.QUARANTINE if is_wanted_out else Runbook.POWER_CYCLE


def is_only_for_unreachable(incident: Incident, runbook: str) -> bool:
    """Nothing else speaks for a power cycle, so a node that answers after all may need much less."""
    before = next((it for it in reversed(incident.attempts) if it.runbook != Runbook.POWER_CYCLE), None)
    is_asked = any(signal.runbook is Runbook.POWER_CYCLE for signal in incident.signals)
    return runbook == Runbook.POWER_CYCLE and before is not None and before.found_unreachable and not is_asked


def for_degraded(incident: Incident, diagnosis: Diagnosis) -> str | None:
    """A job is restarted only if someone else has called it stalled too: a checkpoint looks the same."""
    is_asked = any(it.runbook is Runbook.RESTART_JOB or it.fault is Fault.JOB_STALL for it in incident.signals)
    if is_asked and any(finding.rule == "software_stall" for finding in diagnosis.findings):
        return Runbook.RESTART_JOB
    return diagnosis.runbook


def slowdown_without_remedy(incident: Incident, look: Attempt, runbook: str | None) -> Slowdown | None:
    """A job that waits for storage, the fabric or a slow GPU would wait as long after a restart."""
    findings = look.run.diagnosis.findings if look.run.diagnosis else []
    is_well = all(it.rule == "software_stall" or it.verdict is Verdict.HEALTHY for it in findings)
    is_asked = any(signal.runbook is Runbook.RESTART_JOB for signal in incident.signals)
    has_begun = incident.repairs or incident.ended_at
    is_left = is_well and runbook in (None, Runbook.RESTART_JOB) and not (is_asked or has_begun)
    return look.history.explained_slowdown if look.history and is_left else None


def is_quarantined(incident: Incident) -> bool:
    return any(it.reason and it.reason.status is Status.QUARANTINED for it in incident.repairs)


def _requested(incident: Incident, chosen: str | None, spent: set[str]) -> str | None:
    """A request can skip rungs. It cannot go below what the fault needs, nor repair a fault that no rung cures."""
    needed = ladder.rung(chosen)
    for runbook in (signal.runbook for signal in reversed(incident.signals)):
        asked = ladder.rung(runbook)
        if needed is not None and asked is not None and asked >= needed and runbook not in spent:
            return runbook
    return None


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
