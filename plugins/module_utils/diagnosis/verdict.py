"""Diagnoses a node from its live symptoms, new kernel log events and the ledger's open faults."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable, Iterable, Iterator, Sequence

from ..model.finding import Confidence, Diagnosis, Finding, Verdict
from ..model.node_history import NodeHistory, OpenFault
from ..model.runbooks import GPU_RESET, RMA, spec_of
from ..model.settings import Settings
from ..model.snapshot import Snapshot
from .component import Component
from .policy import Policy, Thresholds

# A fault that returns this soon after a load test closed it gets a real repair.
_RECURRENCE_SECONDS = 7 * 24 * 3600
GpuChecks = Callable[[Snapshot, NodeHistory, Settings, Thresholds], Iterable[Finding]]


def diagnose(
    snapshot: Snapshot, history: NodeHistory, settings: Settings, components: Sequence[Component], check_gpus: GpuChecks
) -> Diagnosis:
    policy = Policy.of(settings, components)
    found = (
        *check_gpus(snapshot, history, settings, policy.thresholds),
        *_check_devices(snapshot, history, components),
    )
    present = [policy.apply(finding) for finding in found]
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
    if snapshot.is_saved and diagnosis.verdict is Verdict.HEALTHY:
        diagnosis.confidence = Confidence.MEDIUM  # Files show only a part of the node.
    return diagnosis


def _check_devices(snapshot: Snapshot, history: NodeHistory, components: Sequence[Component]) -> Iterator[Finding]:
    for component in components:
        # A saved file or a failed read must not make every device look missing.
        if component.name not in snapshot.readings or component.title in snapshot.gaps:
            continue
        reading, baseline = snapshot.readings[component.name], history.baselines.get(component.name)
        for finding in component.check(reading, baseline, snapshot):
            yield replace(finding, ladder=list(component.ladder))


def _recall(entry: OpenFault, snapshot: Snapshot) -> Finding:
    """The finding for an open fault that no longer shows. Only validation closes it."""
    fault, gpu = entry.finding, snapshot.gpu(entry.finding.gpu)
    same_boot = entry.boot_id == snapshot.boot_id
    new_board = bool(gpu and entry.uuid and gpu.uuid != entry.uuid)
    message = f"{fault.message} (seen earlier, never validated)"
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
