"""Holds a burn-in's figures against those of like GPUs in the node, and of like nodes."""

from __future__ import annotations

from statistics import median
from typing import Iterator, Sequence

from ..diagnosis.finding import Finding
from ..diagnosis.rules.named import fire
from ..evidence.load.measured import Comparison, GpuUnderLoad, Soak

_UNITS = {"memory speed": "GB/s", "clock": "MHz", "NCCL bus bandwidth": "GB/s"}


def within_node(gpus: Sequence[GpuUnderLoad], percent: float) -> Iterator[Finding]:
    """Copies are left out: GPUs that share a PCIe switch take turns."""
    for gpu in gpus:
        alike = [_of_gpus([it]) for it in gpus if it is not gpu and _kind([it]) == _kind([gpu])]
        short = [str(it) for it in _compare(_of_gpus([gpu]), alike, percent) if it.falls_short]
        if short:
            yield fire("below_peers", gpu.label, gpu.pci, *short)


def across_nodes(own: Soak, others: Sequence[Soak], percent: float) -> list[Comparison]:
    alike = [_of_node(it) for it in others if _kind(it.gpus) == _kind(own.gpus)]
    return list(_compare(_of_node(own), alike, percent))


def _kind(gpus: Sequence[GpuUnderLoad]) -> list[tuple[str, float, bool]]:
    return sorted((gpu.name or "", gpu.power_limit_watts or 0, gpu.uses_mig) for gpu in gpus)


def _of_gpus(gpus: Sequence[GpuUnderLoad]) -> dict[str, float]:
    """A slice of a GPU has no peers."""
    whole = [gpu for gpu in gpus if not gpu.uses_mig]
    figures = {
        "memory speed": [gpu.memory_speed for gpu in whole if gpu.memory_speed],
        "clock": [gpu.sm_clock for gpu in whole if gpu.sm_clock],
    }
    return {measure: median(values) for measure, values in figures.items() if values}


def _of_node(soak: Soak) -> dict[str, float]:
    return {**_of_gpus(soak.gpus), **({"NCCL bus bandwidth": soak.nccl.bus_speed} if soak.nccl.bus_speed else {})}


def _compare(own: dict[str, float], peers: Sequence[dict[str, float]], percent: float) -> Iterator[Comparison]:
    for measure, value in own.items():
        theirs = [peer[measure] for peer in peers if measure in peer]
        if theirs:
            usual = median(theirs)
            yield Comparison(measure, _UNITS[measure], value, usual, len(theirs), value < usual * (1 - percent / 100))
