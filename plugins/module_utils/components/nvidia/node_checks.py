"""Findings about the driver, the number of GPUs and the kernel log's Xids."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Iterator, Sequence

from ...diagnosis.policy import Thresholds
from ...diagnosis.rules import xid
from ...diagnosis.rules.named import RULES, fire
from ...diagnosis.rules.rule import Rule, could_not_check, harmless
from ...evidence import pci, services
from ...model.finding import Confidence, Diagnosis, Finding, Verdict
from ...model.node_history import KnownGpu, NodeHistory
from ...model.runbooks import RMA
from ...model.settings import Settings
from ...model.snapshot import KernelEvent, Snapshot
from . import dcgm, fabric, gpu_checks

# An NVSwitch baseboard has eight GPUs, and a server one or two of them. A guest is given 1, 2, 4, 8 or 16.
_BASEBOARD = 8
_UNUSUAL_COUNTS = (3, 5, 6, 7)
# Among the GPUs that alerts name, this word says that one of those alerts reports a lost GPU.
LOST = "lost"
_ADVICE = "if that is right, set runbook_expected_gpus"
_MARKED_FOR_REPAIR = (63, 160)


def check_all(snapshot: Snapshot, history: NodeHistory, settings: Settings, limits: Thresholds) -> Iterator[Finding]:
    """Every NVIDIA check that needs only a snapshot."""
    yield from check_node(snapshot, history, settings.expected_gpus)
    yield from gpu_checks.check_symptoms(snapshot, history, limits)
    returned = {*history.returned_boards, *settings.returned_boards.split()}
    for gpu in (it for it in snapshot.gpus if KnownGpu.of(it).identity in returned):
        yield fire("board_returned", snapshot.label(gpu.pci), gpu.pci)
    for gpu in (it for it in snapshot.gpus if (it.utilisation or 0) >= limits.busy_percent):
        if settings.slows_its_job(gpu.pci, gpu.sm_clock):
            yield fire("slows_job", snapshot.label(gpu.pci), gpu.pci, f"{gpu.sm_clock} MHz")
    yield from fabric.check(snapshot, history)
    yield from gpu_checks.check_patterns(snapshot, history, limits, services.users(snapshot.holders, settings.services))
    yield from check_kernel_log(snapshot, history)
    yield from dcgm.check(snapshot)


def check_node(snapshot: Snapshot, history: NodeHistory, expected_gpus: int) -> Iterator[Finding]:
    yield from _driver(snapshot)
    yield from _sources(snapshot)
    if "NVML" not in snapshot.unread and not snapshot.is_saved:
        missing = list(missing_gpus(snapshot, history, expected_gpus))
        yield from missing or _suspicious_gpu_count(snapshot, history, expected_gpus)


def missing_gpus(snapshot: Snapshot, history: NodeHistory, expected_gpus: int) -> Iterator[Finding]:
    """Compares the driver's GPUs with the PCI bus, and with the inventory's count or else the expected one."""
    seen = {gpu.pci for gpu in snapshot.gpus}
    on_bus = {device.pci for device in snapshot.bus if device.driver and not device.is_switch}
    missing = on_bus - seen
    expected = max(expected_gpus or expected_gpu_count(snapshot, history), len(seen) + snapshot.unnamed_gpus)
    # Use the baseline's addresses only if GPUs are missing, because new firmware can renumber the bus.
    gone = {gpu.pci for gpu in history.healthy} - seen
    if len(gone) <= expected - len(seen):
        missing |= gone
    for address in sorted(missing):
        where = "it is still on the PCI bus" if address in on_bus else "it has left the PCI bus"
        yield fire("gpu_lost", f"GPU {address}", address, more=[where])
    for device in snapshot.bus:
        if device.is_unbound and not device.is_switch and device.pci not in missing and not expected_gpus:
            yield fire("gpu_unbound", f"GPU {device.pci}", device.pci)
    if len(seen) + len(missing) < expected:
        yield fire("gpu_count", "", None, f"the driver sees {len(seen)} of {expected}")
    elif not seen and not missing:
        yield could_not_check("the driver sees no GPU")


def _driver(snapshot: Snapshot) -> Iterator[Finding]:
    driver = snapshot.driver
    versions = f"loaded {driver.loaded}, on disk {driver.on_disk}, library {driver.library or 'unknown'}"
    newer_on_disk = bool(driver.loaded and driver.on_disk and driver.on_disk != driver.loaded)
    if driver.hung:
        yield fire("driver_hang", "", None, snapshot.unread["NVML"])
    elif driver.mismatch and snapshot.is_saved:
        yield replace(fire("driver_mismatch", "", None, "nvidia-smi says so"), confidence=Confidence.MEDIUM)
    elif driver.mismatch:
        reload_helps = newer_on_disk and driver.library in (None, driver.on_disk)
        yield fire("driver_mismatch" if reload_helps else "driver_broken", "", None, versions)
    elif newer_on_disk:
        yield fire("driver_on_disk", "", None, versions)


def _sources(snapshot: Snapshot) -> Iterator[Finding]:
    is_explained = snapshot.driver.hung or snapshot.driver.mismatch
    for source, error in snapshot.unread.items():
        if source != "NVML" or not is_explained:
            yield could_not_check(f"could not check {source}: {error}")
    for source, error in snapshot.gaps.items():
        if not is_explained:
            yield could_not_check(f"could not check {source}: {error}", verdict=Verdict.DEGRADED)
    if "kernel log" not in snapshot.unread:
        for gap in snapshot.log.gaps:
            yield could_not_check(f"only one kernel log source was read; {gap}", verdict=Verdict.DEGRADED)


def expected_gpu_count(snapshot: Snapshot, history: NodeHistory) -> int:
    """The expected number of GPUs when the inventory does not give one."""
    seen, on_bus = len(snapshot.gpus), _on_bus(snapshot)
    empty_slots = -on_bus % _BASEBOARD
    by_baseboard = seen + empty_slots if snapshot.switches and empty_slots < _BASEBOARD // 2 else 0
    by_scheduler = 0 if _may_be_slices(history.scheduler_gpus, snapshot) else history.scheduler_gpus
    return max(len(history.healthy), by_baseboard, by_scheduler, history.alerted_gpus)


def _suspicious_gpu_count(snapshot: Snapshot, history: NodeHistory, expected_gpus: int) -> Iterator[Finding]:
    """Findings for a GPU count that is suspicious, but does not prove that a GPU is missing."""
    seen, offered = len(snapshot.gpus), history.scheduler_gpus
    if expected_gpus or offered == seen or _has_full_baseboards(snapshot):
        return
    if offered > seen and not _uses_mig(snapshot):
        said = f"the scheduler offers {offered} GPUs and the driver sees {seen}, so they are shared or some are missing"
        yield could_not_check(f"{said}; {_ADVICE}", verdict=Verdict.DEGRADED)
    elif seen == _on_bus(snapshot) and seen in _UNUSUAL_COUNTS:
        yield could_not_check(
            f"the driver sees {seen} GPUs, so some may be missing; {_ADVICE}", verdict=Verdict.DEGRADED
        )


def fewer_than_like_nodes(model: str, gpus: int, nodes_by_count: Counter[int]) -> Finding | None:
    """`nodes_by_count` tallies the nodes with this model, this one too, by their GPUs. Over half of them must agree."""
    total = sum(nodes_by_count.values())
    usual = next((count for count, nodes in nodes_by_count.items() if 2 * nodes > total), 0)
    said = f"the node has {gpus} GPUs, and most nodes with the {model} have {usual}; {_ADVICE}"
    return could_not_check(said, verdict=Verdict.DEGRADED) if model and gpus < usual else None


def count_implied_by_alerts(reported: Sequence[str], snapshot: Snapshot, history: NodeHistory) -> int:
    """Returns 8 if an alert reports a missing GPU on a node with 7, since no server has 7. Otherwise 0."""
    is_one_short = len(snapshot.gpus) == _on_bus(snapshot) == _BASEBOARD - 1
    return _BASEBOARD if is_one_short and any(unaccounted_for(reported, snapshot, history, 0)) else 0


def unaccounted_for(
    reported: Sequence[str], snapshot: Snapshot, history: NodeHistory, expected_gpus: int
) -> Iterator[Finding]:
    """Findings for GPUs that alerts name and the node does not show. The alert may be their only trace."""
    seen = len(snapshot.gpus)
    if expected_gpus or _has_full_baseboards(snapshot) or "NVML" in snapshot.unread:
        return
    known = {name for gpu in snapshot.gpus for name in (gpu.uuid.lower(), gpu.pci, str(gpu.index))}
    known.update(device.pci for device in snapshot.bus)
    for name in (it for it in reported if it != LOST):
        if known.isdisjoint((name.lower(), f"gpu-{name.lower()}", pci.address(name))):
            yield could_not_check(f"an alert names GPU {name}, which is not among the node's {seen}")
    # The remaining GPUs are renumbered, so the lost GPU's index still exists.
    only_by_index = all(it == LOST or it.isdecimal() for it in reported)
    is_counted = history.scheduler_gpus or (history.healthy and seen not in _UNUSUAL_COUNTS) or seen % _BASEBOARD == 0
    if LOST in reported and only_by_index and not is_counted:
        yield could_not_check(f"an alert reports a lost GPU, and nothing shows that {seen} are all; {_ADVICE}")


def _on_bus(snapshot: Snapshot) -> int:
    return sum(not device.is_switch for device in snapshot.bus)


def _has_full_baseboards(snapshot: Snapshot) -> bool:
    return bool(snapshot.switches) and _on_bus(snapshot) >= _BASEBOARD


def _uses_mig(snapshot: Snapshot) -> bool:
    return any(gpu.uses_mig for gpu in snapshot.gpus)


def _may_be_slices(offered: int, snapshot: Snapshot) -> bool:
    """Whether the scheduler may be counting slices or replicas, which its record does not show."""
    if not snapshot.gpus or _uses_mig(snapshot):
        return True
    is_the_baseboards = bool(snapshot.switches) and offered == _BASEBOARD
    return offered % len(snapshot.gpus) == 0 and not is_the_baseboards


def check_kernel_log(snapshot: Snapshot, history: NodeHistory) -> list[Finding]:
    """One finding per code and device. If the lines differ, the worst one counts."""
    groups: dict[tuple[str, int | None, str], list[KernelEvent]] = {}
    for event in snapshot.log.events:
        if event.last > history.watermark(event.pci, snapshot.boot_id):
            groups.setdefault((event.kind, event.code, event.pci), []).append(event)
    findings = []
    for group in groups.values():
        relevant = _relevant(group, snapshot)
        count = sum(event.count for event in relevant)
        candidates = [_finding(event, count, snapshot) for event in relevant]
        firsts = (it.first for it in relevant if it.first > history.watermark(it.pci, snapshot.boot_id))
        since = min(firsts, default=None)
        findings += [replace(worst, logged_since=since) for worst in Diagnosis.of(candidates).findings[:1]]
    return findings


def _relevant(group: list[KernelEvent], snapshot: Snapshot) -> list[KernelEvent]:
    first, gpu = group[0], snapshot.gpu(group[0].pci)
    if first.kind == "init_failed" and gpu:
        return []
    if (first.kind, first.code) == ("xid", xid.RECOVERY_ACTION_XID):
        # Xid 154 reports a state change, so only the live state or else the latest change counts.
        return [] if gpu and gpu.recovery_action is not None else [max(group, key=lambda event: event.last)]
    return [event for event in group if event.qualifier != "detail"] or group


def _finding(event: KernelEvent, count: int, snapshot: Snapshot) -> Finding:
    name = event.kind if event.code is None else f"{event.kind}_{event.code}"
    title = {"xid": f"Xid {event.code}", "sxid": f"SXid {event.code}"}.get(event.kind, "Kernel message")
    finding = _rule(event, snapshot).fire(name, f"{title} on {snapshot.label(event.pci)}", event.pci, [event.text])
    repeats = f", {count} times" if count > 1 else ""
    if event.is_of_earlier_boot and finding.verdict is not Verdict.HEALTHY and finding.runbook != RMA:
        finding = replace(finding, verdict=Verdict.DEGRADED, runbook=None, confidence=Confidence.MEDIUM, advice="")
        repeats += ", before the last reboot"
    return replace(finding, check=event.kind, message=finding.message + repeats, code=event.code, logged_at=event.last)


def _rule(event: KernelEvent, snapshot: Snapshot) -> Rule:
    if event.code is None:
        return RULES[event.kind]
    if event.kind == "sxid":
        return xid.for_sxid(event.code, event.qualifier)
    gpu = snapshot.gpu(event.pci)
    if event.code in _MARKED_FOR_REPAIR and gpu and False in (gpu.remap_pending, gpu.retirement_pending):
        return harmless("memory was marked for repair, and no repair is pending")
    return xid.for_xid(event.code, event.qualifier, event.registers)
