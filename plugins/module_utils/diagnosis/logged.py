"""What the kernel log's events mean, past each device's watermark."""

from __future__ import annotations

from dataclasses import replace

from ..evidence.snapshot import KernelEvent, Snapshot
from .finding import Diagnosis, Finding
from .memory import Memory
from .rules import sxid, xid
from .rules.named import RULES
from .rules.rule import Rule, harmless

_MARKED_FOR_REPAIR = (63, 160)


def find(snapshot: Snapshot, memory: Memory) -> list[Finding]:
    """One finding for each code on each device: the worst, where its lines differ."""
    groups: dict[tuple[str, int | None, str], list[KernelEvent]] = {}
    for event in snapshot.log.events:
        if event.last > memory.watermark(event.pci, snapshot.boot_id):
            groups.setdefault((event.kind, event.code, event.pci), []).append(event)
    findings = []
    for group in groups.values():
        telling = _telling(group, snapshot)
        count = sum(event.count for event in telling)
        candidates = [_finding(event, count, snapshot) for event in telling]
        firsts = (it.first for it in telling if it.first > memory.watermark(it.pci, snapshot.boot_id))
        since = min(firsts, default=None)
        findings += [replace(worst, logged_since=since) for worst in Diagnosis.of(candidates).findings[:1]]
    return findings


def _telling(group: list[KernelEvent], snapshot: Snapshot) -> list[KernelEvent]:
    first, gpu = group[0], snapshot.gpu(group[0].pci)
    if first.kind == "init_failed" and gpu:
        return []
    if (first.kind, first.code) == ("xid", xid.RECOVERY_ACTION_XID):
        # It reports a change of state. The live state, or else the latest change, is what counts.
        return [] if gpu and gpu.recovery_action is not None else [max(group, key=lambda event: event.last)]
    return [event for event in group if event.qualifier != "detail"] or group


def _finding(event: KernelEvent, count: int, snapshot: Snapshot) -> Finding:
    name = event.kind if event.code is None else f"{event.kind}_{event.code}"
    title = {"xid": f"Xid {event.code}", "sxid": f"SXid {event.code}"}.get(event.kind, "Kernel message")
    finding = _rule(event, snapshot).fire(name, f"{title} on {snapshot.label(event.pci)}", event.pci, [event.text])
    repeats = f", {count} times" if count > 1 else ""
    return replace(finding, check=event.kind, message=finding.message + repeats, code=event.code, logged_at=event.last)


def _rule(event: KernelEvent, snapshot: Snapshot) -> Rule:
    if event.code is None:
        return RULES[event.kind]
    if event.kind == "sxid":
        return sxid.for_sxid(event.code, event.qualifier)
    gpu = snapshot.gpu(event.pci)
    if event.code in _MARKED_FOR_REPAIR and gpu and False in (gpu.remap_pending, gpu.retirement_pending):
        return harmless("memory was marked for repair, and no repair is pending")
    return xid.for_xid(event.code, event.qualifier, event.registers)
