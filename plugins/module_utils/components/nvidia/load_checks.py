"""Checks load test results against the expected answers, the baseline, peer GPUs and similar nodes."""

from __future__ import annotations

from collections import Counter, defaultdict
from statistics import median
from typing import Iterator, Sequence

from ...diagnosis.policy import Thresholds
from ...diagnosis.rules.named import fire
from ...diagnosis.rules.rule import could_not_check
from ...model.finding import Finding
from ...model.load_test import Comparison, GpuUnderLoad, Soak, Trial
from ...model.node_history import NodeHistory
from ...model.snapshot import Snapshot
from .gpu_checks import slowdowns

# A field of Trial, its unit, and the rule that fires when it is far below the peers'.
_SPEEDS = (
    ("memory_speed", "GB/s", "load_slow_memory"),
    ("upload_speed", "GB/s up", "load_slow_copies"),
    ("download_speed", "GB/s down", "load_slow_copies"),
    ("teraflops", "TFLOPS", "load_slow_products"),
    ("sm_clock", "MHz", "load_slow_clock"),
)
_UNITS = {"memory speed": "GB/s", "clock": "MHz", "NCCL bus bandwidth": "GB/s"}


def check(
    trials: Sequence[Trial], before: Snapshot, after: Snapshot, history: NodeHistory, limits: Thresholds
) -> Iterator[Finding]:
    for trial in trials:
        label, known = after.label(trial.pci), history.known(trial.pci)
        if trial.failure:
            yield fire("load_failed", label, trial.pci, trial.failure)
        if trial.obstacle:
            yield could_not_check(f"{label} could not be tested: {trial.obstacle}", trial.pci)
        if known and known.link_width and trial.link_width and trial.link_width < known.link_width:
            yield fire("load_pcie", label, trial.pci, f"x{trial.link_width}, where it had x{known.link_width}")
        if "hw_thermal_slowdown" in trial.clock_events:
            yield fire("cooling", label, trial.pci, f"thermal slowdown at {trial.temperature} C under load")
        yield from slowdowns(trial.clock_events, label, trial.pci)
        yield from _against_peers(trial, trials, after, limits)
    for gpu in after.gpus:
        earlier = before.gpu(gpu.pci)
        more = (gpu.ecc_uncorrected or 0) - (earlier.ecc_uncorrected or 0) if earlier else 0
        if more > 0:
            yield fire("load_ecc", after.label(gpu.pci), gpu.pci, f"{more} more")
    yield from _link_errors(before, after, limits)
    yield from _slow_links(trials, before, limits)


def _link_errors(before: Snapshot, after: Snapshot, limits: Thresholds) -> Iterator[Finding]:
    """Links correct some errors under any load, so a number that like GPUs share is normal."""
    start = {gpu.pci: gpu.nvlink_errors for gpu in before.gpus if gpu.nvlink_errors is not None}
    more = {gpu.pci: (gpu.nvlink_errors or 0) - start[gpu.pci] for gpu in after.gpus if gpu.pci in start}
    allowed = limits.nvlink_errors_per_hour * max((after.taken_at - before.taken_at) / 3600, 1)
    for gpu in after.gpus:
        usual = median([more[peer.pci] for peer in after.peers(gpu) if peer.pci in more] or [0])
        if more.get(gpu.pci, 0) > max(allowed, usual * limits.errors_over_peers):
            yield fire("nvlink_errors", after.label(gpu.pci), gpu.pci, f"{more[gpu.pci]} more under load")


def _slow_links(trials: Sequence[Trial], snapshot: Snapshot, limits: Thresholds) -> Iterator[Finding]:
    """A pair of GPUs is compared with the pairs of the same models that have as many NVLinks between them."""
    kinds: dict[object, dict[tuple[str, str], float]] = defaultdict(dict)
    for trial in trials:
        for address, speed in trial.peer_speeds.items():
            one, other = snapshot.gpu(trial.pci), snapshot.gpu(address)
            if one and other and one.nvlinks_to(other):
                kinds[one.name, other.name, one.nvlinks_to(other)][one.pci, other.pci] = speed
    slow = {}
    for speeds in kinds.values():
        # Not the median: with four GPUs, half of the pairs include the slow one.
        usual = sorted(speeds.values())[len(speeds) * 3 // 4]
        slow.update({pair: (own, usual) for pair, own in speeds.items() if own < usual * limits.slow_percent / 100})
    for address in most_involved(list(slow)):
        source, target = pair = next(it for it in slow if address in it)
        detail = f"{slow[pair][0]:.0f} GB/s from {source} to {target}, other pairs {slow[pair][1]:.0f}"
        yield fire("load_slow_nvlink", snapshot.label(address), address, detail)


def most_involved(pairs: Sequence[tuple[str, str]]) -> list[str]:
    """The GPUs to blame for bad pairs: of each pair the one that is in more of them, or else both."""
    counts = Counter(address for pair in pairs for address in pair)
    return sorted({it for pair in pairs for it in pair if counts[it] == max(counts[end] for end in pair)})


def _against_peers(trial: Trial, trials: Sequence[Trial], snapshot: Snapshot, limits: Thresholds) -> Iterator[Finding]:
    """Only whole GPUs of the same model and power limit are compared."""
    gpu = snapshot.gpu(trial.pci)
    if not gpu or gpu.uses_mig or not trial.passed:
        return
    alike = {
        peer.pci for peer in snapshot.peers(gpu) if not peer.uses_mig and peer.power_limit_mw == gpu.power_limit_mw
    }
    peers = [other for other in trials if other.pci in alike and other.passed]
    for name, unit, rule in _SPEEDS if peers else ():
        own, usual = getattr(trial, name), median(getattr(peer, name) or 0 for peer in peers)
        if own and own < usual * limits.slow_percent / 100:
            yield fire(rule, snapshot.label(trial.pci), trial.pci, f"{own:.0f} {unit}, peers {usual:.0f}")


def within_node(gpus: Sequence[GpuUnderLoad], percent: float) -> Iterator[Finding]:
    """Compares a node's GPUs. Copy speeds are skipped, because GPUs behind one PCIe switch share its link."""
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
    """The median figures of the whole GPUs. MIG slices are not comparable."""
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
