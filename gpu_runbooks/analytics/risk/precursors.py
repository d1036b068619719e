"""Failure precursors: ECC, NVLink and throttling trends, from the runner's inspections and from Prometheus."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum, auto

import httpx

from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.policy import Thresholds
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Stop

from ...errors import BadInput
from ...http_client import client_of
from ...inventory.hosts import Inventory
from ...settings import sections
from ...store.queries import InspectionResult
from ...telemetry.prometheus import Measure, Prometheus, QueryError, Span, name_matcher

INSPECTION_MAX_AGE = timedelta(days=7)


class Kind(StrEnum):
    ECC = auto()
    NVLINK = auto()
    THROTTLING = auto()


@dataclass(frozen=True)
class Precursor:
    node: str
    kind: Kind
    summary: str


_KIND_BY_RULE = {
    **dict.fromkeys(("ecc_rate", "ecc_contained"), Kind.ECC),
    "nvlink_errors": Kind.NVLINK,
    **dict.fromkeys(("cooling", "hw_slowdown", "power_brake"), Kind.THROTTLING),
}
_KIND_BY_MEASURE: dict[str, Kind] = {
    **dict.fromkeys((Measure.ECC_CORRECTED, Measure.ECC_UNCORRECTED), Kind.ECC),
    **dict.fromkeys((Measure.NVLINK_CRC_ERRORS, Measure.NVLINK_REPLAYS, Measure.NVLINK_RECEIVE_ERRORS), Kind.NVLINK),
    Measure.SM_CLOCK: Kind.THROTTLING,
}
_MAX_NODES_PER_QUERY = 1000
# As in a diagnosis, a trend begins at a tenth of the rate that triggers a finding.
_SHARE_OF_THRESHOLD = 0.1
_THROTTLED_SHARE = 0.1
_WINDOW_HOURS = {"day": 24, "hour": 1}
# Measure, description and threshold setting. For a measure with no threshold, any increase counts.
_COUNTERS = (
    (Measure.ECC_UNCORRECTED, "uncorrected ECC errors", None),
    (Measure.ECC_CORRECTED, "corrected ECC errors", "ecc_per_hour"),
    (Measure.NVLINK_CRC_ERRORS, "NVLink CRC errors", "nvlink_errors_per_hour"),
    (Measure.NVLINK_REPLAYS, "NVLink replays", "nvlink_errors_per_hour"),
    (Measure.NVLINK_RECEIVE_ERRORS, "NVLink receive errors", "nvlink_errors_per_hour"),
)


def from_inspection(inspection: InspectionResult) -> Iterator[Precursor]:
    """Yield an inspection's precursors, unless it found a fault: a fault already counts as a failure."""
    if inspection.diagnosis.faults:
        return
    when = f"(seen on {inspection.at:%F})"
    for finding in inspection.diagnosis.findings:
        if finding.rule in _KIND_BY_RULE and finding.verdict is not Verdict.HEALTHY:
            yield Precursor(inspection.node, _KIND_BY_RULE[finding.rule], f"{finding.message} {when}")
    for trend in inspection.history.trends if inspection.history else ():
        if trend.since and trend.measure in _KIND_BY_MEASURE:
            yield Precursor(inspection.node, _KIND_BY_MEASURE[trend.measure], f"{trend.summary} {when}")


def from_prometheus(
    settings: sections.Prometheus, inventory: Inventory | None, at: datetime
) -> tuple[list[Precursor], str | None]:
    """Query the whole fleet. Return the precursors found, and the error if a query failed: `risk` only warns of it."""
    found: list[Precursor] = []
    try:
        with client_of(settings, "prometheus") as client:
            queries = _FleetQueries(client, settings, inventory, int(at.timestamp()))
            found.extend(queries.counters())
            found.extend(queries.throttling())
    except (BadInput, QueryError) as error:
        return found, str(error)
    return found, None


@dataclass
class _FleetQueries:
    client: httpx.Client
    settings: sections.Prometheus
    inventory: Inventory | None
    at: int

    def counters(self) -> Iterator[Precursor]:
        """Compare two samples per GPU, because increase() would read every sample of the day."""
        for measure, words, threshold in _COUNTERS:
            kind, series = _KIND_BY_MEASURE[measure], "{" + name_matcher([measure]) + "}"
            for window, hours in _WINDOW_HOURS.items():
                now, then = self._by_gpu(series), self._by_gpu(f"{series} offset {hours}h")
                # A counter that has gone down was reset, and has counted from 0 since.
                for node, rise in self._top_nodes(f"({now} < {then}) or ({now} - {then})"):
                    if (
                        not threshold
                        or rise >= getattr(self._thresholds(node), threshold) * _SHARE_OF_THRESHOLD * hours
                    ):
                        yield Precursor(node, kind, f"{words} rose by {rise:,.0f} on one GPU in the last {window}")

    def throttling(self) -> Iterator[Precursor]:
        """Test bits 8 (hardware slowdown), 32 and 64 (thermal) and 128 (power brake). Power capping is normal."""
        bits = self._by_gpu("DCGM_FI_DEV_CLOCKS_EVENT_REASONS")
        is_throttled = f"({bits} % 256 >= bool 32) + ({bits} % 16 >= bool 8) > bool 0"
        for node, share in self._top_nodes(f"avg_over_time(({is_throttled})[1d:30m])"):
            if share >= _THROTTLED_SHARE:
                yield Precursor(node, Kind.THROTTLING, f"one GPU was throttled for {share:.0%} of the last day")

    def _by_gpu(self, series: str) -> str:
        """Aggregate per GPU, to drop the labels that change with jobs, pods and MIG."""
        return f"max by ({', '.join(self.settings.labels)}, UUID) ({series})"

    def _top_nodes(self, by_gpu: str) -> Iterator[tuple[str, float]]:
        query = f"topk({_MAX_NODES_PER_QUERY}, max by ({', '.join(self.settings.labels)}) ({by_gpu}) > 0)"
        prometheus = Prometheus(self.client, time.monotonic() + self.settings.timeout)
        for labels, curve in prometheus.curves(query, Span(self.at, self.at, 1)).items():
            hosts = filter(None, map(dict(labels).get, self.settings.labels))
            if node := next(filter(None, map(self._node, hosts)), None):
                yield node, curve.last

    def _node(self, host: str) -> str | None:
        """Return None for a host outside the inventory, because one Prometheus may monitor several fleets."""
        with suppress(BadInput):
            return self.inventory.resolve(host) if self.inventory else host
        return None

    def _thresholds(self, node: str) -> Thresholds:
        # The defaults apply if only Ansible can evaluate the node's thresholds.
        with suppress(BadInput, Stop):
            if self.inventory:
                return Thresholds.of(self.inventory.diagnosis_settings(node).thresholds)
        return Thresholds()
