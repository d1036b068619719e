"""Chooses the next runbook: for an incident from its diagnosis and earlier attempts, or for `plan` from a payload."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product, takewhile

from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis import ladder
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.policy import Policy
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.rules import xid
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis, Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason, Status
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from ansible_collections.gpu.runbooks.plugins.module_utils.model.runbooks import POWER_CUTS

from ..model.attempt import Attempt
from ..model.incident import Incident
from ..model.order import command_line
from ..model.signal import Fault, Runbook, Signal
from ..model.telemetry import Slowdown

# A runbook may run a second time, for a fault that its first run uncovered on another GPU.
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
    """The next runbook for a faulty node. None if a person has to take over."""
    if any(signal.runbook is Runbook.QUARANTINE for signal in incident.signals):
        return Runbook.QUARANTINE
    refused = {it.runbook for it in incident.repairs if it.reason is Reason.WRONG_RUNBOOK}
    applicable = [it for it in incident.repairs if it.reason is not Reason.WRONG_RUNBOOK]
    failed = {it.tried for it in applicable if it.reason and it.reason.status.climbs}
    failed |= {*latest.run.failed, *refused & {diagnosis.runbook or ""}}
    first_seen = [it for it in incident.attempts if it.is_inspection] if incident.was_diagnosed else incident.repairs
    probation = [name for attempt in first_seen for name in attempt.run.on_probation]
    chosen = ladder.choose(diagnosis, failed, probation, is_guest=_is_guest(incident))
    chosen = _requested(incident, chosen, failed | refused) or chosen
    uncovering = [it for it in incident.repairs if it.runbook == chosen and it.reason is Reason.OTHER_FAULT]
    return None if len(uncovering) >= _RUNS_ALLOWED and not latest.is_inspection else chosen


def already_tried(earlier: Iterable[Attempt], inspection: Run) -> list[str]:
    """The repairs of the same suspects that failed or were never validated, and that the node's ledger has lost."""
    lost = (it for it in earlier if it.reason is not Reason.REPAIRED and not _has_same_ledger(it.run, inspection))
    ours = (it for it in lost if _has_happened(it, inspection) and _has_same_suspects(it.run, inspection))
    return sorted({attempt.tried for attempt in ours})


def _has_same_ledger(earlier: Run, now: Run) -> bool:
    """A new ledger sees the node's GPUs for the first time."""
    return bool(earlier.arrival and now.arrival and earlier.arrival.first_seen_at == now.arrival.first_seen_at)


def _has_happened(attempt: Attempt, inspection: Run) -> bool:
    """A new boot proves a reboot. It proves no power cycle, since the node may have restarted for another reason."""
    run = attempt.run
    may_have_rebooted = attempt.tried == Runbook.DRAIN_AND_REBOOT and attempt.grant.acts and attempt.is_past_the_drain
    has_rebooted = may_have_rebooted and run.acts and run.boot_id not in (None, inspection.boot_id)
    has_failed_validation = run.resumed_runbook is not None and attempt.reason is Reason.FAULT_PERSISTS
    return not attempt.grant.is_dry and (run.acted or has_rebooted or has_failed_validation)


def _has_same_suspects(earlier: Run, now: Run) -> bool:
    """Without the ledger a lost GPU has no serial, so its address has to do."""
    pairs = (pair for pair in product(earlier.suspects, now.suspects) if pair[0].pci == pair[1].pci)
    has_shared = any(was.identity == it.identity or not (was.uuid and it.uuid) for was, it in pairs)
    return has_shared or (earlier.suspect_names == now.suspect_names == [])


def for_unreachable(incident: Incident) -> str | None:
    """A power cycle or a replacement, unless quarantine or RMA was requested: a technician may have switched it off."""
    has_failed = any(it.tried in POWER_CUTS and it.reason is Reason.BOOT_TIMED_OUT for it in incident.repairs)
    is_wanted_out = any(signal.runbook in (Runbook.QUARANTINE, Runbook.RMA) for signal in incident.signals)
    repair = Runbook.REPLACE_NODE if _is_guest(incident) else Runbook.POWER_CYCLE
    return None if has_failed else Runbook.QUARANTINE if is_wanted_out else repair


def _is_guest(incident: Incident) -> bool:
    return any(it.run.is_guest for it in incident.attempts)


def is_only_for_unreachable(incident: Incident, runbook: str) -> bool:
    """Whether the power cut was chosen only because the node did not answer, and so is void if it answers now."""
    before = next((it for it in reversed(incident.attempts) if it.runbook != runbook), None)
    is_asked = incident.active_order or any(signal.runbook == runbook for signal in incident.signals)
    return runbook in POWER_CUTS and before is not None and before.found_unreachable and not is_asked


def for_degraded(incident: Incident, diagnosis: Diagnosis) -> str | None:
    """Restarts a job only if a signal has also reported the stall, because a checkpoint looks like one."""
    is_asked = any(it.runbook is Runbook.RESTART_JOB or it.fault is Fault.JOB_STALL for it in incident.signals)
    if is_asked and any(finding.rule == "software_stall" for finding in diagnosis.findings):
        return Runbook.RESTART_JOB
    return diagnosis.runbook


def slowdown_without_remedy(incident: Incident, inspection: Attempt, runbook: str | None) -> Slowdown | None:
    """The job's slowdown if no runbook would help: a restart does not cure slow storage, fabric or GPUs."""
    findings = inspection.run.diagnosis.findings if inspection.run.diagnosis else []
    is_healthy = all(it.rule == "software_stall" or it.verdict is Verdict.HEALTHY for it in findings)
    is_asked = any(signal.runbook is Runbook.RESTART_JOB for signal in incident.signals)
    has_begun = incident.repairs or incident.ended_at
    has_no_remedy = is_healthy and runbook in (None, Runbook.RESTART_JOB) and not (is_asked or has_begun)
    return inspection.history.explained_slowdown if inspection.history and has_no_remedy else None


def is_quarantined(incident: Incident) -> bool:
    since_release = takewhile(lambda it: not it.has_released, reversed(incident.repairs))
    return any(it.reason and it.reason.status is Status.QUARANTINED for it in since_release)


def _requested(incident: Incident, chosen: str | None, excluded: set[str]) -> str | None:
    """The runbook that a signal requests. It may skip rungs of the ladder, but not go below what the fault needs."""
    needed = ladder.rung(chosen)
    for runbook in (signal.runbook for signal in reversed(incident.signals)):
        asked = ladder.rung(runbook)
        if needed is not None and asked is not None and asked >= needed and runbook not in excluded:
            return runbook
    return None


@dataclass(frozen=True)
class Suggestion:
    node: str | None
    gpu: str | None
    runbook: str | None
    reason: str


def suggest(signals: Iterable[Signal], policy_of: Callable[[str], Policy] = lambda node: Policy()) -> list[Suggestion]:
    """The first runbook for each signal, judged without touching the node. Duplicates are left out."""
    return list(
        dict.fromkeys(
            Suggestion(signal.node, signal.gpu, *_choose(signal, policy_of(signal.node))) for signal in signals
        )
    )


def caveat(signal: Signal) -> str | None:
    """Why a payload's runbook may not run, where that is known without the node."""
    if signal.runbook not in (Runbook.QUARANTINE, Runbook.RETURN_TO_SERVICE, Runbook.MAINTAIN):
        return None
    runs = (
        "runs quarantine only for a fault" if signal.runbook is Runbook.QUARANTINE else f"cannot run {signal.runbook}"
    )
    return f"a payload {runs}; an approver can order it with `{command_for(signal)}`"


def command_for(signal: Signal) -> str:
    if signal.runbook is Runbook.MAINTAIN:
        return "gpu-runbooks rollout start CHANGE NODES"
    options = {"reason": "TEXT"} if signal.runbook is Runbook.QUARANTINE else {}
    return command_line(signal.node, signal.runbook or Runbook.REMEDIATE, **options)


def unheeded(incident: Incident) -> list[Signal]:
    """One signal for each runbook that was requested and has not run."""
    heeded = {None, Runbook.INVESTIGATE, Runbook.REMEDIATE, Runbook.HEALTH_CHECK, Runbook.BURN_IN, *incident.runbooks}
    return list({it.runbook: it for it in incident.signals if it.runbook not in heeded}.values())


def _choose(signal: Signal, policy: Policy) -> tuple[str | None, str]:
    if signal.runbook is Runbook.BURN_IN:
        return signal.runbook, "requested; the runner only inspects the node, and a person runs the playbook"
    if signal.runbook:
        return signal.runbook, caveat(signal) or "requested; the guards still apply"
    if signal.xid and signal.fault in (None, Fault.XID, Fault.UNKNOWN):
        found = policy.apply(xid.for_xid(signal.xid).fire(f"xid_{signal.xid}", f"Xid {signal.xid}", None))
        runbook = Runbook.INVESTIGATE if found.verdict is Verdict.UNKNOWN else found.runbook
        return runbook, "; ".join((found.message, *found.evidence))
    return _FOR_FAULT.get(signal.fault, (Runbook.INVESTIGATE, "the node must be inspected to choose a runbook"))
