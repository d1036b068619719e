"""A client for Prometheus's HTTP API, and dcgm-exporter's series grouped by GPU."""

from __future__ import annotations

import json
import math
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from itertools import accumulate, pairwise, takewhile
from statistics import median

import httpx
from pydantic import BaseModel, ValidationError

from ansible_collections.gpu.runbooks.plugins.module_utils.evidence import pci

HOUR = 3600
Labels = frozenset[tuple[str, str]]


class Curve:
    """A time series with at least one sample, keyed by Unix time."""

    def __init__(self, samples: Mapping[float, float]) -> None:
        self.samples = dict(sorted(samples.items()))
        self.times = list(self.samples)
        self.end = self.times[-1]
        self.last = self.samples[self.end]

    def median(self, start: float, end: float) -> float | None:
        inside = self.times[bisect_left(self.times, start) : bisect_right(self.times, end)]
        return median(self.samples[time] for time in inside) if inside else None

    def start_of_last_run(self, holds: Callable[[float], bool]) -> float | None:
        """Return the time since which `holds` has been true at every sample, or None if it is false at the last."""
        return min(takewhile(holds, reversed(self.times)), default=None)


class Counter(Curve):
    """A counter's total increase since its first sample. A decrease is taken as a reset to 0."""

    def __init__(self, curve: Curve) -> None:
        rises = (now - then if now >= then else now for then, now in pairwise(curve.samples.values()))
        super().__init__(dict(zip(curve.times, accumulate(rises, initial=0.0), strict=True)))

    def rise_in_hour_to(self, time: float) -> float:
        return self.samples[time] - self.samples[self._an_hour_before(time)]

    def rising_since(self, per_hour: float) -> float | None:
        """Return when the counter began its current run of rising by at least `per_hour` an hour."""
        reached = self.start_of_last_run(lambda time: self.rise_in_hour_to(time) >= per_hour)
        if reached is None:
            return None
        before = self.samples[self._an_hour_before(reached)]
        return next(time for time, value in self.samples.items() if value > before)

    def _an_hour_before(self, time: float) -> float:
        return self.times[bisect_left(self.times, time - HOUR)]


class QueryError(Exception):
    """A query failed. The message is safe to show to users."""


class _Series(BaseModel):
    metric: dict[str, str]
    values: list[tuple[float, float]]


class _Data(BaseModel):
    result: list[_Series]


class _Response(BaseModel):
    data: _Data | None = None
    error: str = ""


@dataclass(frozen=True)
class Span:
    start: float
    end: float
    step: float


@dataclass
class Prometheus:
    client: httpx.Client
    # One monotonic deadline for all queries together, because a repair is waiting for them.
    deadline: float

    def curves(self, query: str, *spans: Span) -> dict[Labels, Curve]:
        found: dict[Labels, dict[float, float]] = {}
        for series in (series for span in spans for series in self._query_range(query, span)):
            samples = found.setdefault(frozenset(series.metric.items()), {})
            samples.update((at, value) for at, value in series.values if math.isfinite(value))
        return {labels: Curve(samples) for labels, samples in found.items() if samples}

    def _query_range(self, query: str, span: Span) -> list[_Series]:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise QueryError("Prometheus did not answer within prometheus.timeout")
        form = {"query": query, "timeout": f"{left:.3f}", **vars(span)}
        try:
            response = self.client.post("/api/v1/query_range", data=form, timeout=left)
            answer = _Response.model_validate_json(response.content)
        except httpx.HTTPError as error:
            raise QueryError(f"Prometheus did not answer: {error}") from None
        except ValidationError:
            raise QueryError(f"prometheus.url answered with HTTP {response.status_code}, and no series") from None
        if answer.data is None:
            raise QueryError(f"Prometheus refused a query with HTTP {response.status_code}: {answer.error[:300]}")
        return answer.data.result


def escaped(text: str) -> str:
    """Escape text for a double-quoted PromQL string."""
    return json.dumps(text, ensure_ascii=False)[1:-1]


class Measure(StrEnum):
    TEMPERATURE = auto()
    MEMORY_TEMPERATURE = auto()
    SM_CLOCK = auto()
    UTILISATION = auto()
    ECC_CORRECTED = auto()
    ECC_UNCORRECTED = auto()
    NVLINK_CRC_ERRORS = auto()
    NVLINK_REPLAYS = auto()
    NVLINK_RECEIVE_ERRORS = auto()
    PCIE_REPLAYS = auto()
    REMAP_PENDING = auto()
    REMAP_FAILED = auto()


# A measure has several metrics: dcgm-exporter 4.9 has new default names, and NVLink's counters vary by GPU generation.
_METRICS = {
    f"DCGM_FI_DEV_{name}": measure
    for measure, names in {
        Measure.TEMPERATURE: ("GPU_TEMP", "GPU_TEMP_CELSIUS"),
        Measure.MEMORY_TEMPERATURE: ("MEMORY_TEMP", "MEMORY_TEMP_CELSIUS"),
        Measure.SM_CLOCK: ("SM_CLOCK", "SM_CLOCK_HERTZ"),
        Measure.UTILISATION: ("GPU_UTIL", "GPU_UTIL_RATIO"),
        Measure.ECC_CORRECTED: ("ECC_SBE_VOL_TOTAL",),
        Measure.ECC_UNCORRECTED: ("ECC_DBE_VOL_TOTAL",),
        Measure.NVLINK_CRC_ERRORS: (
            *("NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL", "NVLINK_CRC_FLIT_ERROR_TOTAL"),
            *("NVLINK_ERROR_DL_CRC", "NVLINK_CRC_ERROR_TOTAL"),
        ),
        Measure.NVLINK_REPLAYS: (
            *("NVLINK_REPLAY_ERROR_COUNT_TOTAL", "NVLINK_REPLAY_ERROR_TOTAL"),
            *("NVLINK_ERROR_DL_REPLAY", "NVLINK_REPLAY_TOTAL"),
        ),
        Measure.NVLINK_RECEIVE_ERRORS: ("NVLINK_COUNT_RX_ERRORS", "NVLINK_RX_ERROR_TOTAL"),
        Measure.PCIE_REPLAYS: ("PCIE_REPLAY_COUNTER", "PCIE_REPLAY_TOTAL"),
        Measure.REMAP_PENDING: ("ROW_REMAP_PENDING",),
        Measure.REMAP_FAILED: ("ROW_REMAP_FAILURE", "ROW_REMAP_FAILED"),
    }.items()
    for name in names
}
# Clocks are compared in MHz, and utilisation in percent.
_UNIT_FACTORS = {"DCGM_FI_DEV_SM_CLOCK_HERTZ": 1e-6, "DCGM_FI_DEV_GPU_UTIL_RATIO": 100}


def name_matcher(measures: Collection[Measure]) -> str:
    """Return the label matcher that selects every metric of these measures."""
    names = "|".join(name for name, measure in _METRICS.items() if measure in measures)
    return f'__name__=~"{names}"'


@dataclass
class GpuMetrics:
    """One GPU's identity and its time series."""

    host: str
    uuid: str
    pci: str | None
    model: str
    curves: dict[Measure, Curve] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.pci or self.uuid

    @property
    def last_seen(self) -> float:
        return max(curve.end for curve in self.curves.values())

    def add(self, metric: str, curve: Curve) -> None:
        """Join series whose names or labels differ, as after an exporter upgrade. Of two values, keep the higher."""
        measure, factor = _METRICS[metric], _UNIT_FACTORS.get(metric, 1)
        samples = dict(self.curves[measure].samples) if measure in self.curves else {}
        for at, value in curve.samples.items():
            samples[at] = max(value * factor, samples.get(at, -math.inf))
        self.curves[measure] = Curve(samples)

    def at(self, measure: Measure, time: float) -> float | None:
        return self.curves[measure].samples.get(time) if measure in self.curves else None


def gpu_query(hosts: str, host_labels: Iterable[str], measures: Collection[Measure]) -> str:
    """Build the query for hosts that match a regular expression. It drops labels that vary with jobs, pods and MIG."""
    selectors = (
        f'label_replace(label_replace({{{name_matcher(measures)}, {label}=~"{escaped(hosts)}"}},'
        f' "measure", "$1", "__name__", "(.*)"), "host", "$1", "{label}", "(.*)")'
        for label in host_labels
    )
    return f"max by (measure, host, UUID, pci_bus_id, modelName) ({' or '.join(selectors)})"


def group_by_gpu(series: Mapping[Labels, Curve], addresses: Mapping[str, str]) -> list[GpuMetrics]:
    """Group series by GPU, without replaced GPUs. `addresses` gives PCI addresses by UUID if the exporter does not."""
    gpus: dict[str, GpuMetrics] = {}
    for labels, curve in ((dict(labels), curve) for labels, curve in series.items()):
        if uuid := labels.get("UUID"):
            metrics = gpus.setdefault(uuid, GpuMetrics(labels["host"], uuid, None, labels.get("modelName", "")))
            metrics.pci = pci.address(labels.get("pci_bus_id", "")) or metrics.pci or addresses.get(uuid)
            metrics.add(labels["measure"], curve)
    latest = {(it.host, it.name): it for it in sorted(gpus.values(), key=lambda it: it.last_seen)}
    return [latest[place] for place in sorted(latest)]
