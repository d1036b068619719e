"""An inspected node's metric history from Prometheus: when each GPU became abnormal, and why a job has slowed."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from statistics import median, quantiles
from string import Template
from typing import NamedTuple

from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.policy import Thresholds
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Finding, Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Stop
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Snapshot

from ..errors import BadInput
from ..http_client import client_of
from ..inventory.hosts import Inventory
from ..model.telemetry import Cause, History, Slowdown, Trend
from ..settings import sections
from . import prometheus
from .prometheus import HOUR, Counter, Curve, GpuMetrics, Measure, Prometheus, QueryError, Span, escaped

# The last two hours are queried at a fine step, and only they are searched for a slowdown.
_RECENT, _FINE_STEP, _COARSE_POINTS = 2 * HOUR, 30, 288
_OCCUPIED_PERCENT = 10
_STALL = "software_stall"
_PEER_TOLERANCE = 0.1
# A trend starts at this share of the rate that triggers a finding, because errors begin well before that.
_EARLY_SHARE = 0.1
_EQUALLY_BUSY_POINTS = 20
_FEWEST_TO_COMPARE = 3
_SILENT_SECONDS = 90
_UNITS = {
    Measure.TEMPERATURE: " C",
    Measure.MEMORY_TEMPERATURE: " C",
    Measure.SM_CLOCK: " MHz",
    Measure.UTILISATION: "%",
}
_LABELS = {
    Measure.SM_CLOCK: "SM clock",
    Measure.ECC_CORRECTED: "corrected ECC errors",
    Measure.ECC_UNCORRECTED: "uncorrected ECC errors",
    Measure.NVLINK_CRC_ERRORS: "NVLink CRC errors",
    Measure.NVLINK_REPLAYS: "NVLink replays",
    Measure.NVLINK_RECEIVE_ERRORS: "NVLink receive errors",
    Measure.PCIE_REPLAYS: "PCIe replays",
}
# The current value is the median over this long, so that one slow training step does not count as a drop.
NOW_SECONDS = 120
_BEFORE_SECONDS = 1800
_DROPPED_TO = 0.8
_RISEN_TO = 1.5
# Ranks wait in NCCL for a rank that is loading data, so storage is blamed if it explains this share of the wait.
_SHARE_OF_THE_WAIT = 0.5


def fetch(
    settings: sections.Prometheus, inventory: Inventory, node: str, run: Run, snapshot: Snapshot, now: datetime
) -> History:
    """Return the node's history. An error goes into its `problems`, so that Prometheus never fails a diagnosis."""
    history = History()
    try:
        with client_of(settings, "prometheus") as client:
            server = Prometheus(client, time.monotonic() + settings.timeout)
            _HistoryBuilder(server, settings, inventory, node, run, snapshot, int(now.timestamp()), history).fill()
    except (BadInput, QueryError) as error:
        history.problems.append(str(error))
    return history


@dataclass
class _HistoryBuilder:
    prometheus: Prometheus
    settings: sections.Prometheus
    inventory: Inventory
    node: str
    run: Run
    snapshot: Snapshot
    now: int
    history: History
    _limits: Thresholds = field(default_factory=Thresholds)

    def fill(self) -> None:
        # The defaults apply if only Ansible can evaluate the node's thresholds.
        with contextlib.suppress(BadInput, Stop):
            self._limits = Thresholds.of(self.inventory.diagnosis_settings(self.node).thresholds)
        own = self._query_gpus(self.inventory.pattern_of(self.node), tuple(Measure), *self._window)
        if not own:
            labels = " or ".join(self.settings.labels)
            raise QueryError(f"Prometheus has no GPU metrics whose label {labels} names {self.node}")
        found = [trend for metrics in own for trend in Trends(metrics, own, self._limits, self.now)]
        suspects = {finding.gpu for finding in self._findings}
        self.history.trends = [trend for trend in found if trend.since or trend.gpu in suspects]
        self.history.began_at, self.history.began_with = min(self._onsets(found, suspects), default=(None, None))
        if drop := drop_of(filter(self._is_occupied, own), self.now, self._limits):
            self._explain(drop)

    @property
    def _findings(self) -> list[Finding]:
        """The diagnosis's faults, or its degraded findings if it has no fault."""
        diagnosis = self.run.diagnosis
        findings = (diagnosis.faults or diagnosis.findings) if diagnosis else []
        return [finding for finding in findings if finding.verdict in (Verdict.FAULTY, Verdict.DEGRADED)]

    @property
    def _window(self) -> list[Span]:
        length = self.settings.window
        recent = Span(self.now - min(length, _RECENT), self.now, _FINE_STEP)
        step = max(length // _COARSE_POINTS, _FINE_STEP)
        return [recent, *([Span(self.now - length, recent.start, step)] if length > _RECENT else [])]

    def _query_gpus(self, hosts: str, measures: tuple[Measure, ...], *spans: Span) -> list[GpuMetrics]:
        series = self.prometheus.curves(prometheus.gpu_query(hosts, self.settings.labels, measures), *spans)
        return prometheus.group_by_gpu(series, {gpu.uuid: gpu.pci for gpu in self.snapshot.gpus})

    def _onsets(self, found: list[Trend], suspects: set[str | None]) -> Iterator[tuple[datetime, str]]:
        """Yield candidate start times for the fault, each with its evidence.

        A whole-node fault uses only the time when metrics stopped, because one GPU's trend may be unrelated.
        """
        is_whole_node = None in suspects or self.run.diagnosis is None
        for trend in found:
            if trend.since and (trend.gpu in suspects or (is_whole_node and trend.measure == "silent")):
                yield trend.since, trend.summary
        booted = self.snapshot.taken_at - self.snapshot.uptime
        for finding in self._findings:
            if finding.logged_at is not None:
                yield moment(booted + (finding.logged_since or finding.logged_at) / 1e6), finding.message

    def _is_occupied(self, metrics: GpuMetrics) -> bool:
        """Return whether a job still holds the GPU's memory. Low utilisation after a job has ended is no slowdown."""
        gpu = self.snapshot.gpu(metrics.pci)
        return bool(gpu and (gpu.memory_in_use or 0) >= _OCCUPIED_PERCENT)

    def _explain(self, drop: Drop) -> None:
        if drop.since < self.now - _RECENT:
            return
        faults = self.run.diagnosis.faults if self.run.diagnosis else []
        gpu_fault = next((fault.message for fault in faults), None) or self._straggler(drop)
        nccl, data_load = (self._job_metric(name) for name in ("nccl_time", "data_load_time"))
        found = self.history.slowdown = explain(drop, gpu_fault, nccl, data_load, self.now)
        if self.history.began_at is None and all(finding.rule == _STALL for finding in self._findings):
            self.history.began_at, self.history.began_with = found.since, found.summary

    def _straggler(self, drop: Drop) -> str | None:
        """Look for a slow GPU on any of the job's nodes. It can explain one job's slowdown, but not a full stall."""
        if drop.utilisation.now < self._limits.idle_percent or len(self.run.jobs) > 1:
            return None
        span = Span(self.now - NOW_SECONDS, self.now, _FINE_STEP)
        return straggler(self._query_gpus(self._job_hosts, (Measure.SM_CLOCK, Measure.UTILISATION), span), self.now)

    @property
    def _job_hosts(self) -> str:
        nodes = {self.node, *self.inventory.nodes_of(self.run.jobs)}
        return "|".join(f"({self.inventory.pattern_of(node)})" for node in sorted(nodes))

    def _job_metric(self, setting: str) -> list[Curve]:
        query: str | None = getattr(self.settings, setting)
        ids = "|".join(sorted({re.escape(name) for job in self.run.jobs for name in (job.id, job.key) if name}))
        if not query or ("job" in Template(query).get_identifiers() and not ids):
            return []
        filled = Template(query).safe_substitute(job=escaped(ids), nodes=escaped(self._job_hosts))
        try:
            return list(self.prometheus.curves(filled, Span(self.now - _RECENT - HOUR, self.now, _FINE_STEP)).values())
        except QueryError as error:
            raise QueryError(f"prometheus.{setting}: {error}") from None


def moment(time: float) -> datetime:
    return datetime.fromtimestamp(round(time), UTC)


@dataclass
class Trends:
    """Iterates over one GPU's trends, comparing the GPU with the others on its node."""

    metrics: GpuMetrics
    node: Sequence[GpuMetrics]
    limits: Thresholds
    now: float

    def __iter__(self) -> Iterator[Trend]:
        for measure in filter(self.metrics.curves.__contains__, Measure):
            curve, per_hour = self.metrics.curves[measure], self._rates.get(measure)
            yield self._of_counter(measure, Counter(curve), per_hour) if per_hour else self._of_gauge(measure, curve)
        if self.now - self.metrics.last_seen > _SILENT_SECONDS:
            since = moment(self.metrics.last_seen)
            summary = f"{self.metrics.name} has had no metrics since {since:%F %R} UTC"
            yield Trend(self.metrics.name, "silent", None, None, since, summary)

    @property
    def _rates(self) -> dict[Measure, float]:
        return {
            Measure.ECC_CORRECTED: self.limits.ecc_per_hour * _EARLY_SHARE,
            Measure.ECC_UNCORRECTED: 1,
            Measure.NVLINK_CRC_ERRORS: self.limits.nvlink_errors_per_hour * _EARLY_SHARE,
            Measure.NVLINK_REPLAYS: self.limits.nvlink_errors_per_hour * _EARLY_SHARE,
            Measure.NVLINK_RECEIVE_ERRORS: self.limits.nvlink_errors_per_hour * _EARLY_SHARE,
            Measure.PCIE_REPLAYS: self.limits.pcie_replays_per_hour * _EARLY_SHARE,
        }

    def _of_counter(self, measure: Measure, counter: Counter, per_hour: float) -> Trend:
        since, first = counter.rising_since(per_hour), counter.times[0]
        before_rise = [time for time in counter.times if since is None or time < since]
        usual = (
            counter.samples[before_rise[-1]] * HOUR / (before_rise[-1] - first)
            if before_rise[-1] - first >= HOUR
            else None
        )
        return self._trend(measure, usual, counter.rise_in_hour_to(counter.end), " an hour", since, counter)

    def _of_gauge(self, measure: Measure, curve: Curve) -> Trend:
        since = curve.start_of_last_run(lambda time: self._is_abnormal(measure, curve.samples[time], time))
        usual = curve.median(curve.times[0], curve.end if since is None else since - 1)
        return self._trend(measure, usual, curve.last, _UNITS.get(measure, ""), since, curve)

    def _is_abnormal(self, measure: Measure, value: float, time: float) -> bool:
        match measure:
            case Measure.TEMPERATURE:
                return (
                    value >= self.limits.hot_celsius
                    or self._deviation_from_peers(measure, value, time) > _PEER_TOLERANCE
                )
            case Measure.MEMORY_TEMPERATURE:
                return value >= self.limits.hot_memory_celsius
            case Measure.SM_CLOCK:
                return self._deviation_from_peers(measure, value, time) < -_PEER_TOLERANCE
            case Measure.REMAP_PENDING | Measure.REMAP_FAILED:
                return value > 0
            case _:
                return False

    def _deviation_from_peers(self, measure: Measure, value: float, time: float) -> float:
        """Return the fraction by which a busy GPU lies outside the middle third of equally busy GPUs, or 0."""
        load = self.metrics.at(Measure.UTILISATION, time) or 0
        values = [
            theirs
            for peer in self.node
            if peer.model == self.metrics.model
            if abs((peer.at(Measure.UTILISATION, time) or 0) - load) <= _EQUALLY_BUSY_POINTS
            if (theirs := peer.at(measure, time))
        ]
        if len(values) < _FEWEST_TO_COMPARE or load < self.limits.busy_percent:
            return 0
        # Use a range, not the median, because half of a server's GPUs get air that the other half has warmed.
        low, high = quantiles(values, n=3, method="inclusive")
        return value / min(max(value, low), high) - 1

    def _trend(
        self, measure: Measure, usual: float | None, now: float, unit: str, since: float | None, curve: Curve
    ) -> Trend:
        summary = f"{self.metrics.name}: {_LABELS.get(measure, measure.replace('_', ' '))} {now:.0f}{unit}"
        summary += "" if usual is None else f", usually {usual:.0f}"
        if since is not None:
            summary += f", since {moment(since):%F %R} UTC" + " or earlier" * (since in curve.times[:2])
        rounded = None if usual is None else round(usual, 2)
        return Trend(self.metrics.name, measure, rounded, now, None if since is None else moment(since), summary)


@dataclass(frozen=True)
class Change:
    before: float
    now: float

    @property
    def rise(self) -> float:
        return self.now - self.before

    @property
    def has_risen(self) -> bool:
        return self.rise > 0 and self.now >= self.before * _RISEN_TO

    def __str__(self) -> str:
        return f"from {self.before:.3g} to {self.now:.3g}"


@dataclass(frozen=True)
class Drop:
    since: float
    utilisation: Change


class _Speed(NamedTuple):
    metrics: GpuMetrics
    clock: float
    load: float


def drop_of(gpus: Iterable[GpuMetrics], now: float, limits: Thresholds) -> Drop | None:
    """Return the largest drop in utilisation among the GPUs, if there is one."""
    curves = (metrics.curves[Measure.UTILISATION] for metrics in gpus if Measure.UTILISATION in metrics.curves)
    drops = filter(None, (_drop(curve, now, limits) for curve in curves))
    return min(drops, key=lambda drop: drop.utilisation.rise, default=None)


def _drop(curve: Curve, now: float, limits: Thresholds) -> Drop | None:
    level = curve.median(now - NOW_SECONDS, now)
    if level is None:
        return None
    busy = max(limits.busy_percent, level / _DROPPED_TO)

    def is_low(time: float) -> bool:
        around = curve.median(time - NOW_SECONDS / 2, time + NOW_SECONDS / 2) or 0
        # Work after an idle period belongs to another job, so it is not compared with the earlier load.
        is_between_jobs = around < limits.idle_percent <= level
        return time > now - NOW_SECONDS or (around < busy and not is_between_jobs)

    low_from = curve.start_of_last_run(is_low)
    before = low_from and curve.median(low_from - NOW_SECONDS * 2, low_from - 1)
    return Drop(low_from, Change(before, level)) if low_from and before and before >= busy else None


def straggler(gpus: Sequence[GpuMetrics], now: float) -> str | None:
    """Describe a GPU that is at least as busy as the job's others but runs at a lower clock, if there is one."""
    speeds = [_Speed(it, _level(it, Measure.SM_CLOCK, now), _level(it, Measure.UTILISATION, now)) for it in gpus]
    for model in sorted({metrics.model for metrics in gpus}):
        working = [it for it in speeds if it.metrics.model == model and it.clock and it.load]
        if len(working) > 2:
            clock, load = median(it.clock for it in working), median(it.load for it in working)
            slowest = min((it for it in working if it.load >= load), key=lambda it: it.clock)
            if slowest.clock < clock * (1 - _PEER_TOLERANCE):
                metrics = slowest.metrics
                return f"{metrics.name} on {metrics.host} runs at {slowest.clock:.0f} MHz, the others at {clock:.0f}"
    return None


def _level(metrics: GpuMetrics, measure: Measure, now: float) -> float:
    return (metrics.curves[measure].median(now - NOW_SECONDS, now) or 0) if measure in metrics.curves else 0


def explain(
    drop: Drop, gpu_fault: str | None, nccl: Iterable[Curve], data_load: Iterable[Curve], now: float
) -> Slowdown:
    """Name the cause of a drop. A faulty GPU and slow storage come before the fabric: both also raise NCCL time."""
    waits, loads = (_changes(curves, drop.since, now) for curves in (nccl, data_load))
    wait = waits[len(waits) // 2] if waits else None
    load = next((it for it in reversed(loads) if it.has_risen), None)
    if gpu_fault:
        cause, why = Cause.GPU, f"a GPU is the cause: {gpu_fault}"
    elif load and wait and load.rise >= wait.rise * _SHARE_OF_THE_WAIT:
        cause, why = Cause.STORAGE, f"storage is the likely cause: data-load time rose {load}"
    elif wait and wait.has_risen and loads:
        cause, why = Cause.FABRIC, f"the fabric is the likely cause: NCCL time rose {wait}"
    elif wait and wait.has_risen:
        cause, why = Cause.UNKNOWN, f"NCCL time rose {wait}, but with no data-load time storage cannot be ruled out"
    elif load and not wait:
        cause, why = Cause.UNKNOWN, f"data-load time rose {load}, but with no NCCL time the fabric cannot be ruled out"
    else:
        cause, why = Cause.UNKNOWN, "no job metric explains it"
    since = moment(drop.since)
    return Slowdown(cause, since, f"utilisation fell {drop.utilisation}% at {since:%F %R} UTC; {why}")


def _changes(curves: Iterable[Curve], since: float, now: float) -> list[Change]:
    """Return each series' change across the drop, smallest first. A hung job stops reporting, and so has none."""
    pairs = ((it.median(since - _BEFORE_SECONDS, since - 1), it.median(now - NOW_SECONDS, now)) for it in curves)
    known = (Change(before, level) for before, level in pairs if before is not None and level is not None)
    return sorted(known, key=lambda change: change.rise)
