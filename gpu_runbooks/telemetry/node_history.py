"""Fetches an inspected node's metric history from Prometheus."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from string import Template

from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.policy import Thresholds
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Finding, Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import expand_hostlist
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Stop
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Snapshot

from ..errors import BadInput
from ..http_client import client_of
from ..inventory.hosts import Inventory
from ..model.telemetry import History, Trend
from ..settings import sections
from . import prometheus, trends
from .prometheus import HOUR, Curve, GpuMetrics, Measure, Prometheus, QueryError, Span, escaped
from .trends import Trends, drop_of, moment

# The last two hours are queried at a fine step, and only they are searched for a slowdown.
_RECENT, _FINE_STEP, _COARSE_POINTS = 2 * HOUR, 30, 288
_OCCUPIED_PERCENT = 10
_STALL = "software_stall"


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
        self._set_onset(self._onsets(found, suspects))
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

    def _set_onset(self, onsets: Iterator[tuple[datetime, str]]) -> None:
        self.history.began_at, self.history.began_with = min(onsets, default=(None, None))

    def _is_occupied(self, metrics: GpuMetrics) -> bool:
        """Return whether a job still holds the GPU's memory. Low utilisation after a job has ended is no slowdown."""
        gpu = self.snapshot.gpu(metrics.pci)
        return bool(gpu and (gpu.memory_in_use or 0) >= _OCCUPIED_PERCENT)

    def _explain(self, drop: trends.Drop) -> None:
        if drop.since < self.now - _RECENT:
            return
        faults = self.run.diagnosis.faults if self.run.diagnosis else []
        gpu_fault = next((fault.message for fault in faults), None) or self._straggler(drop)
        nccl, data_load = (self._job_metric(name) for name in ("nccl_time", "data_load_time"))
        found = self.history.slowdown = trends.explain(drop, gpu_fault, nccl, data_load, self.now)
        if self.history.began_at is None and all(finding.rule == _STALL for finding in self._findings):
            self.history.began_at, self.history.began_with = found.since, found.summary

    def _straggler(self, drop: trends.Drop) -> str | None:
        """Look for a slow GPU on any of the job's nodes. It can explain one job's slowdown, but not a full stall."""
        if drop.utilisation.now < self._limits.idle_percent or len(self.run.jobs) > 1:
            return None
        span = Span(self.now - trends.NOW_SECONDS, self.now, _FINE_STEP)
        return trends.straggler(
            self._query_gpus(self._job_hosts, (Measure.SM_CLOCK, Measure.UTILISATION), span), self.now
        )

    @property
    def _job_hosts(self) -> str:
        nodes = {self.node}
        for name in (name for job in self.run.jobs if job.nodes > 1 for name in expand_hostlist(job.node_list)):
            with contextlib.suppress(BadInput):
                nodes.add(self.inventory.resolve(name))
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
