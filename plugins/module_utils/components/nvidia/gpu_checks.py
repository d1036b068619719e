"""Checks each GPU's flags, counters and links, singly, in combination and against the node's other GPUs."""

from __future__ import annotations

from functools import partial
from statistics import median, quantiles
from typing import Collection, Iterable, Iterator, NamedTuple, Sequence

from ...diagnosis.policy import Thresholds
from ...diagnosis.rules import xid
from ...diagnosis.rules.named import fire
from ...diagnosis.rules.rule import could_not_check
from ...model.finding import Finding, Verdict
from ...model.node_history import NodeHistory
from ...model.snapshot import Gpu, Holder, Snapshot

# A field of Gpu, and the rule that fires when it is set.
_FLAGS = {
    "lost": "gpu_lost",
    "needs_reset": "reset_required",
    "remap_failed": "remap_failure",
    "sram_threshold_exceeded": "sram_threshold",
    "memory_unrepairable": "memory_unrepairable",
    "banks_without_spares": "spares_exhausted",
    "remap_pending": "remap_pending",
    "retirement_pending": "retirement_pending",
    "repair_pending": "repair_pending",
    "fabric_unhealthy": "fabric_unhealthy",
    "fabric_degraded": "fabric_degraded",
}
# Health cannot be proven without these fields. Any other unreadable field is only reported.
_ESSENTIAL = {
    *("minor", "mig", "recovery_action", "ecc_volatile", "sram_threshold_exceeded", "remap_pending", "remap_failed"),
    *("retirement_pending", "repair_pending", "temperature", "nvlinks", "fabric_state", "fabric_status"),
    "domain",
}
_CONTAINED_XID = 94
# Being warmer than its peers is ignored while a GPU is more than this many degrees below the limit.
_PEER_RANGE = 10
_OCCUPIED_PERCENT = 10
_STEADY_PERCENT = 80
# A saved report does not say how long its counters have run.
_HOURS_IN_A_REPORT = 10


def check_symptoms(snapshot: Snapshot, history: NodeHistory, limits: Thresholds) -> Iterator[Finding]:
    for gpu in snapshot.gpus:
        label = snapshot.label(gpu.pci)
        for flag, rule in _FLAGS.items():
            if getattr(gpu, flag):
                yield fire(rule, label, gpu.pci, more=[f"{flag} is {getattr(gpu, flag)}"])
        if gpu.recovery_action:
            asked = [f"recovery_action is {gpu.recovery_action}"]
            yield xid.for_recovery_action(gpu.recovery_action).fire("recovery_action", label, gpu.pci, asked)
        yield from _memory(gpu, snapshot, history, limits)
        yield from slowdowns(gpu.clock_events or [], label, gpu.pci)
        cap = history.caps.get(gpu.uuid)
        if cap and cap.limit_mw == gpu.power_limit_mw:
            yield fire("power_capped", label, gpu.pci, f"{cap.limit_mw / 1000:g} W, was {cap.prior_mw / 1000:g}")
        yield from _pcie(gpu, snapshot, history, limits)
        if gpu.unread and not (gpu.lost or gpu.needs_reset):
            names = sorted(gpu.unread, key=lambda name: name not in _ESSENTIAL)
            listed = ", ".join(f"{name} ({gpu.unread[name]})" for name in names[:3])
            verdict = Verdict.UNKNOWN if names[0] in _ESSENTIAL else Verdict.DEGRADED if names[2:] else Verdict.HEALTHY
            yield could_not_check(f"{label}: could not read {listed}", gpu.pci, verdict)


def slowdowns(events: list[str], label: str, pci: str) -> Iterator[Finding]:
    """Hardware slowdowns other than thermal, which the patterns cover. Idling and software caps are normal."""
    active = f"clock events: {', '.join(events)}"
    if "hw_power_brake_slowdown" in events:
        yield fire("power_brake", label, pci, more=[active])
    elif "hw_slowdown" in events and "hw_thermal_slowdown" not in events:
        yield fire("hw_slowdown", label, pci, more=[active])


def _memory(gpu: Gpu, snapshot: Snapshot, history: NodeHistory, limits: Thresholds) -> Iterator[Finding]:
    found = partial(fire, subject=snapshot.label(gpu.pci), gpu=gpu.pci)
    if (gpu.pages_retired or 0) >= limits.retired_pages:
        yield found("retired_pages", more=[f"{gpu.pages_retired} pages, against a limit of {limits.retired_pages:g}"])
    if gpu.banks_without_spares and gpu.remap_pending:
        yield found("last_spare", more=[f"{gpu.banks_without_spares} banks have no spare row"])
    ecc = gpu.ecc_volatile
    if ecc and ecc.uncorrected > history.gpu_history(gpu, snapshot).accepted_uncorrected:
        recent = (it for it in snapshot.log.events if it.last > history.watermark(gpu.pci, snapshot.boot_id))
        contained = any((event.code, event.pci) == (_CONTAINED_XID, gpu.pci) for event in recent)
        counts = f"{ecc.dram_uncorrected} in DRAM and {ecc.sram_uncorrected} in SRAM since its last reset"
        yield found("ecc_contained" if contained else "ecc_uncorrectable", more=[counts])


def _pcie(gpu: Gpu, snapshot: Snapshot, history: NodeHistory, limits: Thresholds) -> Iterator[Finding]:
    """Compares a busy GPU's link width with its own baseline: links narrow at idle, and some slots are x8."""
    known, is_busy = history.known(gpu.pci), (gpu.utilisation or 0) >= limits.busy_percent
    if known and known.link_width and gpu.pcie_width and gpu.pcie_width < known.link_width and is_busy:
        yield fire("pcie_narrow", snapshot.label(gpu.pci), gpu.pci, f"x{gpu.pcie_width}, was x{known.link_width}")


class _Pattern(NamedTuple):
    rule: str
    needs: tuple[str, ...]
    lacks: tuple[str, ...] = ()


# Matched in order. A signal that one pattern has explained is not used again.
_PATTERNS = (
    _Pattern("memory_subsystem", ("ecc", "nvlink")),
    _Pattern("memory_stack", ("hot", "ecc"), lacks=("nvlink", "only_warm", "mostly_sram")),
    _Pattern("cooling", ("hot", "straining"), lacks=("ecc",)),
    _Pattern("software_stall", ("stalled",), lacks=("hot", "ecc", "nvlink", "pcie")),
    _Pattern("hot", ("hot",)),
    _Pattern("ecc_rate", ("ecc",)),
    _Pattern("nvlink_errors", ("nvlink",)),
    _Pattern("pcie_replays", ("pcie",)),
)


def check_patterns(
    snapshot: Snapshot, history: NodeHistory, limits: Thresholds, users: Sequence[Holder]
) -> Iterator[Finding]:
    for gpu in snapshot.gpus:
        signals = _Signals(gpu, snapshot, history, limits, users)
        present = signals.present()
        unexplained = set(present)
        for pattern in _PATTERNS:
            if unexplained.issuperset(pattern.needs) and present.keys().isdisjoint(pattern.lacks):
                unexplained -= set(pattern.needs)
                yield fire(pattern.rule, snapshot.label(gpu.pci), gpu.pci, *(present[it] for it in pattern.needs))
        for rule, evidence in _milder_signs(signals, present):
            yield fire(rule, snapshot.label(gpu.pci), gpu.pci, evidence)


def _milder_signs(signals: _Signals, present: Collection[str]) -> Iterator[tuple[str, str]]:
    """What the alert rules see below the patterns' limits, so that the node can confirm each alert."""
    gpu, snapshot, margin = signals.gpu, signals.snapshot, signals.limits.peer_margin_percent / 100
    peers = signals.busy_peers()
    heat = _thirds(it.temperature for it in (gpu, *peers))[1]
    clock = _thirds(it.sm_clock for it in (gpu, *peers))[0]
    lanes = _median(it.pcie_width for it in peers)
    # Some drivers report that slowdown for an idle GPU, however cool.
    events = gpu.clock_events or ()
    if "hot" not in present and "sw_thermal_slowdown" in events and "gpu_idle" not in events:
        yield "thermal_slowdown", f"{gpu.temperature} C"
    elif "hot" not in present and heat and (gpu.temperature or 0) > heat * (1 + margin):
        yield "hotter_than_peers", f"{gpu.temperature} C, peers {heat:.0f} C"
    # A lower power limit, such as power_cap sets, explains a lower clock.
    is_capped = any((it.power_limit_mw or 0) > (gpu.power_limit_mw or 0) for it in peers)
    if clock and gpu.sm_clock and gpu.sm_clock < clock * (1 - margin) and not is_capped:
        yield "slow_clock", f"{gpu.sm_clock} MHz, peers {clock:.0f}"
    known = signals.history.known(gpu.pci)
    if lanes and gpu.pcie_width and gpu.pcie_width < lanes and not (known and (known.link_width or 0) > gpu.pcie_width):
        yield "pcie_narrow", f"x{gpu.pcie_width}, peers x{lanes:.0f}"
    if "ecc" not in present and signals.history.gpu_history(gpu, snapshot).keeps_rising("ecc_corrected", gpu):
        yield "ecc_creeping", f"{gpu.ecc_corrected} so far"


class _Signals(NamedTuple):
    """Detects the signals that patterns combine. Each method returns its evidence as text, or None."""

    gpu: Gpu
    snapshot: Snapshot
    history: NodeHistory
    limits: Thresholds
    users: Sequence[Holder]

    def present(self) -> dict[str, str]:
        ecc = self.gpu.ecc_volatile
        signals = {
            "hot": self._hot(),
            "straining": self._straining(),
            "ecc": self._rising("ecc_corrected", "corrected errors", self.limits.ecc_per_hour, alone=False),
            "nvlink": self._rising("nvlink_errors", "NVLink errors", self.limits.nvlink_errors_per_hour),
            "pcie": self._rising("pcie_replays", "replays", self.limits.pcie_replays_per_hour),
            "stalled": self._stalled(),
            "only_warm": None if self._is_at_a_limit() else "warmer than its peers at most",
            "mostly_sram": "errors on the chip" if ecc and ecc.sram_corrected > ecc.dram_corrected else None,
        }
        return {name: evidence for name, evidence in signals.items() if evidence}

    def busy_peers(self) -> list[Gpu]:
        """The other GPUs that are as busy as this one, with the same jobs, if there are two or more."""

        def work(gpu: Gpu) -> set[str | None] | None:
            jobs = {it.job for it in self.users if gpu.minor in it.minors}
            return jobs if (gpu.utilisation or 0) >= _STEADY_PERCENT else None

        peers = [it for it in self.snapshot.peers(self.gpu) if work(it) == work(self.gpu) is not None]
        return peers if len(peers) > 1 else []

    def _hot(self) -> str | None:
        gpu, limits = self.gpu, self.limits
        # Ignore peers that are much less busy, because they are cooler anyway.
        alike = [peer for peer in self.snapshot.peers(gpu) if (peer.utilisation or 0) >= (gpu.utilisation or 0) - 20]
        core, usual = gpu.temperature or 0, _median(peer.temperature for peer in alike)
        stands_out = usual is not None and core >= max(usual + limits.hot_over_peers, limits.hot_celsius - _PEER_RANGE)
        if not (stands_out or self._is_at_a_limit()):
            return None
        hbm = f", memory {gpu.memory_temperature} C" if gpu.memory_temperature else ""
        return f"{core} C{hbm}" + ("" if usual is None else f", peers {usual:.0f} C")

    def _is_at_a_limit(self) -> bool:
        gpu, limits = self.gpu, self.limits
        return (
            (gpu.temperature or 0) >= limits.hot_celsius
            or (gpu.memory_temperature or 0) >= limits.hot_memory_celsius
            or (gpu.thermal_margin is not None and gpu.thermal_margin <= limits.hot_margin)
            or "hw_thermal_slowdown" in (gpu.clock_events or ())
        )

    def _straining(self) -> str | None:
        slowed = any("thermal" in event for event in self.gpu.clock_events or ())
        fan = f"fan at {self.gpu.fan}%" if (self.gpu.fan or 0) >= self.limits.fan_percent else None
        return ", ".join(filter(None, ("thermal slowdown" if slowed else None, fan))) or None

    def _rising(self, counter: str, what: str, limit: float, alone: bool = True) -> str | None:
        """With `alone`, a rate that the GPU's peers share is normal for the platform and is ignored."""

        def per_hour(gpu: Gpu) -> float | None:
            return self.history.gpu_history(gpu, self.snapshot).per_hour(counter, gpu, self.snapshot)

        rate, usual = per_hour(self.gpu), _median(map(per_hour, self.snapshot.peers(self.gpu)))
        limit *= _HOURS_IN_A_REPORT if self.snapshot.is_saved else 1
        if rate is None or rate < limit or (alone and usual and rate < usual * self.limits.errors_over_peers):
            return None
        span = "since the driver was loaded" if self.snapshot.is_saved else "an hour"
        return f"{rate:.0f} {what} {span}" + ("" if usual is None else f", peers {usual:.0f}")

    def _stalled(self) -> str | None:
        gpu, limits = self.gpu, self.limits
        pids = {holder.pid for holder in self.users if gpu.minor in holder.minors}
        is_idle = gpu.utilisation is not None and gpu.utilisation <= limits.idle_percent
        if not (pids and is_idle and (gpu.memory_in_use or 0) >= _OCCUPIED_PERCENT):
            return None
        now = f"utilisation {gpu.utilisation}% with {gpu.memory_in_use}% of its memory held"
        if pids.intersection(self.history.gpu_history(gpu, self.snapshot).busy_with):
            return f"{now}, where the same process kept it busy before"
        usual = _median(peer.utilisation for peer in self.snapshot.peers(gpu))
        is_one_users = len({holder.uid for holder in self.users}) == 1
        return f"{now}, peers {usual:.0f}%" if usual and usual >= limits.busy_percent and is_one_users else None


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def _thirds(values: Iterable[float | None]) -> list[float]:
    """The quantiles 1/3 and 2/3 as Prometheus computes them, or zeros for too few values."""
    known = [value for value in values if value is not None]
    return quantiles(known, n=3, method="inclusive") if len(known) > 2 else [0, 0]
