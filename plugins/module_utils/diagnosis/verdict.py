"""Diagnoses a node from its live symptoms, new kernel log events and the ledger's open faults."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable, Iterable, Sequence

from ..model.finding import Confidence, Diagnosis, Finding, Verdict
from ..model.node_history import NodeHistory, OpenFault
from ..model.runbooks import GPU_RESET, RMA, spec_of
from ..model.settings import Settings
from ..model.snapshot import Snapshot
from .component import DAY, Component, Evidence
from .policy import Policy, Thresholds
from .rules.rule import could_not_check

# A fault that returns this soon after a load test closed it gets a real repair.
_RECURRENCE_SECONDS = 7 * 24 * 3600
_RECALLED = " (seen earlier, never validated)"
GpuChecks = Callable[[Snapshot, NodeHistory, Settings, Thresholds], Iterable[Finding]]


def diagnose(
    snapshot: Snapshot, history: NodeHistory, settings: Settings, components: Sequence[Component], check_gpus: GpuChecks
) -> Diagnosis:
    policy = Policy.of(settings, (name for component in components for name in component.rules))
    titles = {component.title for component in components}
    for_gpus = replace(
        snapshot, gaps={source: error for source, error in snapshot.gaps.items() if source not in titles}
    )
    of_gpus = [policy.apply(it) for it in check_gpus(for_gpus, history, settings, policy.thresholds)]
    has_gpu_fault = any(it.gpu and it.verdict is Verdict.FAULTY for it in of_gpus)
    present: list[Finding] = []
    for component in components:
        seen = replace(evidence_for(component, snapshot, history, settings), has_gpu_fault=has_gpu_fault)
        present += _current(map(policy.apply, component.check(seen)), snapshot, history)
        if error := snapshot.gaps.get(component.title):
            gap = could_not_check(f"could not check {component.title}: {error}", verdict=Verdict.DEGRADED)
            present.append(replace(gap, device=component.device(component.name)))
    present += of_gpus
    keys = {finding.key for finding in present if finding.verdict is Verdict.FAULTY}
    remembered = [
        _recall(entry, snapshot)
        for entry in history.faults
        if entry.finding.key not in keys and policy.apply(entry.finding).verdict is Verdict.FAULTY
    ]
    findings = [
        replace(finding, retirable=_may_retire(finding, snapshot, history, settings))
        for finding in (*present, *remembered)
    ]
    # A job that has stalled on faulty hardware is not a software stall.
    if any(finding.verdict is Verdict.FAULTY for finding in findings):
        findings = [finding for finding in findings if finding.rule != "software_stall"]
    diagnosis = Diagnosis.of(findings)
    diagnosis.components = _looked_at(snapshot, components)
    if snapshot.is_saved and diagnosis.verdict is Verdict.HEALTHY:
        diagnosis.confidence = Confidence.MEDIUM  # Files show only a part of the node.
    return diagnosis


def evidence_for(component: Component, snapshot: Snapshot, history: NodeHistory, settings: Settings) -> Evidence:
    reading = None if component.title in snapshot.gaps else snapshot.readings.get(component.name)
    limits = Thresholds.of(settings.thresholds)
    return Evidence(snapshot, history, settings, limits, reading, history.baselines.get(component.name))


def _current(findings: Iterable[Finding], snapshot: Snapshot, history: NodeHistory) -> Iterable[Finding]:
    """Each finding once, without what was logged before its device's repair, or is no fault and over a day old."""
    kept: dict[object, Finding] = {}
    for it in findings:
        if it.logged_at is not None and not snapshot.is_saved:
            is_old = it.verdict is not Verdict.FAULTY and snapshot.uptime - it.logged_at / 1e6 > DAY
            if is_old or it.logged_at <= history.watermark(it.target or "", snapshot.boot_id):
                continue
        kept.setdefault(it.key, it)
    return kept.values()


def _looked_at(snapshot: Snapshot, components: Sequence[Component]) -> list[str]:
    has_log = snapshot.is_saved and snapshot.log.position > 0
    read = (it for it in components if it.name in snapshot.readings and it.title not in snapshot.gaps)
    logged = (it for it in components if has_log and it.log_formats)
    return list(dict.fromkeys(["gpu", *(it.kind for it in (*read, *logged))]))


def _recall(entry: OpenFault, snapshot: Snapshot) -> Finding:
    """The finding for an open fault that no longer shows. Only validation closes it."""
    fault, gpu = entry.finding, snapshot.gpu(entry.finding.gpu)
    same_boot = entry.boot_id == snapshot.boot_id
    new_board = bool(gpu and entry.uuid and gpu.uuid != entry.uuid)
    message = fault.message.replace(_RECALLED, "") + _RECALLED
    # An RMA that was only inferred from a pattern does not outlast the symptoms.
    needs_rma = fault.runbook == RMA and fault.confidence is Confidence.HIGH
    if not new_board and (needs_rma or (same_boot and fault.logged_at is not None)):
        return replace(fault, message=message, retirable=False)
    if fault.device:
        # The load test exercises only GPUs. A device that waits for a technician stays faulty until it is returned.
        is_repairable = spec_of(fault.runbook).rung is not None and fault.runbook != RMA
        return replace(fault, message=message, logged_at=None, retirable=is_repairable)
    return replace(fault, message=message, runbook=GPU_RESET, logged_at=None, retirable=True)


def _may_retire(finding: Finding, snapshot: Snapshot, history: NodeHistory, settings: Settings) -> bool:
    gpu = snapshot.gpu(finding.gpu)
    if finding.runbook != GPU_RESET or gpu is None:
        return finding.retirable
    # A failing GPU can look healthy at idle, so a load test alone never clears it twice.
    if snapshot.taken_at - history.retired_at.get(gpu.pci, float("-inf")) < _RECURRENCE_SECONDS:
        return False
    if finding.logged_at is None:
        return finding.retirable
    # An old Xid may have been fixed by someone else's reset, which the log does not record.
    is_old = snapshot.uptime - finding.logged_at / 1e6 >= settings.xid_stale_after
    return is_old and gpu.recovery_action == 0
