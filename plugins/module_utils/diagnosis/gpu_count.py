"""How many whole GPUs a node should have, so that one that is short at its first look is not learned as healthy."""

from __future__ import annotations

from typing import Iterator, Sequence

from ..evidence import pci
from ..evidence.snapshot import Snapshot
from .finding import Finding, Verdict
from .memory import Memory
from .rules.rule import could_not_check

# An NVSwitch baseboard has eight GPUs, and a server one or two of them. A guest is given 1, 2, 4, 8 or 16.
_BASEBOARD = 8
_ADVICE = "if that is right, set runbook_expected_gpus"


def expected(snapshot: Snapshot, memory: Memory) -> int:
    """Where the inventory does not say."""
    seen, on_bus = len(snapshot.gpus), _on_bus(snapshot)
    empty_slots = -on_bus % _BASEBOARD
    by_baseboard = seen + empty_slots if snapshot.switches and empty_slots < _BASEBOARD // 2 else 0
    by_scheduler = 0 if _may_be_slices(memory.scheduler_gpus, snapshot) else memory.scheduler_gpus
    return max(len(memory.healthy), by_baseboard, by_scheduler)


def doubts(snapshot: Snapshot, memory: Memory, expected_gpus: int) -> Iterator[Finding]:
    """What suggests a missing GPU, and proves none."""
    seen, offered = len(snapshot.gpus), memory.scheduler_gpus
    if expected_gpus or offered == seen or _has_full_baseboards(snapshot):
        return
    if offered > seen and not _uses_mig(snapshot):
        said = f"the scheduler offers {offered} GPUs and the driver sees {seen}, so they are shared or some are missing"
        yield could_not_check(f"{said}; {_ADVICE}", verdict=Verdict.DEGRADED)
    elif seen == _on_bus(snapshot) == _BASEBOARD - 1:
        yield could_not_check(
            f"the driver sees {seen} GPUs, so one may be missing; {_ADVICE}", verdict=Verdict.DEGRADED
        )


def unaccounted_for(reported: Sequence[str], snapshot: Snapshot, expected_gpus: int) -> Iterator[Finding]:
    """An alert that names a GPU which the node does not show may be the only trace of that GPU."""
    if expected_gpus or _has_full_baseboards(snapshot) or "NVML" in snapshot.unread:
        return
    known = {name for gpu in snapshot.gpus for name in (gpu.uuid.lower(), gpu.pci, str(gpu.index))}
    known.update(device.pci for device in snapshot.bus)
    for name in reported:
        if known.isdisjoint((name.lower(), f"gpu-{name.lower()}", pci.address(name))):
            yield could_not_check(f"an alert names GPU {name}, which is not among the node's {len(snapshot.gpus)}")


def _on_bus(snapshot: Snapshot) -> int:
    return sum(not device.is_switch for device in snapshot.bus)


def _has_full_baseboards(snapshot: Snapshot) -> bool:
    return bool(snapshot.switches) and _on_bus(snapshot) >= _BASEBOARD


def _uses_mig(snapshot: Snapshot) -> bool:
    return any(gpu.uses_mig for gpu in snapshot.gpus)


def _may_be_slices(offered: int, snapshot: Snapshot) -> bool:
    """A scheduler can offer each GPU several times over, with nothing in its record to show it."""
    if not snapshot.gpus or _uses_mig(snapshot):
        return True
    is_the_baseboards = bool(snapshot.switches) and offered == _BASEBOARD
    return offered % len(snapshot.gpus) == 0 and not is_the_baseboards
