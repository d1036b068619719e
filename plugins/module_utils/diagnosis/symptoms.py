"""What is wrong with the node as a whole right now: its driver, its count of GPUs, its services and ports."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator

from ..evidence.snapshot import FABRIC_MANAGER, Snapshot
from . import gpu_count
from .finding import Confidence, Finding, Verdict
from .memory import Memory
from .rules.named import fire
from .rules.rule import could_not_check


def find(snapshot: Snapshot, memory: Memory, expected_gpus: int) -> Iterator[Finding]:
    yield from _driver(snapshot)
    yield from _sources(snapshot)
    if "NVML" not in snapshot.unread and not snapshot.is_saved:
        missing = list(missing_gpus(snapshot, memory, expected_gpus))
        yield from missing or gpu_count.doubts(snapshot, memory, expected_gpus)
    if snapshot.switches and FABRIC_MANAGER in snapshot.services and not snapshot.fabric_manager_runs:
        state = snapshot.services[FABRIC_MANAGER]
        starting = replace(could_not_check("Fabric Manager is still starting"), check="fabric_manager")
        yield starting if state == "activating" else fire("fabric_manager", "", None, f"its unit is {state}")
    down = [
        f"{port.name} is {port.state}" for port in snapshot.infiniband if port.name in memory.ports and not port.is_up
    ]
    if down:
        yield fire("infiniband", "", None, *down)


def missing_gpus(snapshot: Snapshot, memory: Memory, expected_gpus: int) -> Iterator[Finding]:
    """Against the bus, and against the inventory's count or else the most that anything else expects."""
    seen = {gpu.pci for gpu in snapshot.gpus}
    on_bus = {device.pci for device in snapshot.bus if device.driver and not device.is_switch}
    missing = on_bus - seen
    expected = max(expected_gpus or gpu_count.expected(snapshot, memory), len(seen) + snapshot.unnamed_gpus)
    # Only on a shortfall: new firmware can renumber the bus without losing a GPU.
    gone = {gpu.pci for gpu in memory.healthy} - seen
    if len(gone) <= expected - len(seen):
        missing |= gone
    for pci in sorted(missing):
        where = "it is still on the PCI bus" if pci in on_bus else "it has left the PCI bus"
        yield fire("gpu_lost", f"GPU {pci}", pci, more=[where])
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
