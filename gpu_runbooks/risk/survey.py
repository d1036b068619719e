"""Asks Prometheus for the whole fleet's trends, in a fixed number of queries. It never fails a ranking."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import httpx

from ansible_collections.gpu.runbooks.plugins.module_utils.base.outcome import Stop
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.policy import Policy, Thresholds

from ..errors import BadInput
from ..settings import service
from ..site.endpoint import client_of
from ..site.inventory import Inventory
from ..telemetry.prometheus import NoAnswer, Prometheus, Span
from .omens import Kind, Omen

_WORST_NODES = 1000
# As in a diagnosis, a trend begins at a tenth of the rate that makes a finding.
_EARLY_SHARE = 0.1
_THROTTLED_SHARE = 0.1
_WINDOWS = {"day": 24, "hour": 1}
# Each with the threshold that it is held against. Without one, any rise counts.
_COUNTERS = (
    ("ECC_DBE_VOL_TOTAL", Kind.ECC, "uncorrected ECC errors", None),
    ("ECC_SBE_VOL_TOTAL", Kind.ECC, "corrected ECC errors", "ecc_per_hour"),
    ("NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL", Kind.NVLINK, "NVLink CRC errors", "nvlink_errors_per_hour"),
    ("NVLINK_REPLAY_ERROR_COUNT_TOTAL", Kind.NVLINK, "NVLink replays", "nvlink_errors_per_hour"),
    ("NVLINK_COUNT_RX_ERRORS", Kind.NVLINK, "NVLink receive errors", "nvlink_errors_per_hour"),
)


def ask(settings: service.Prometheus, inventory: Inventory | None, at: datetime) -> tuple[list[Omen], str | None]:
    """What it found, and why that is not all."""
    omens: list[Omen] = []
    try:
        with client_of(settings, "prometheus") as client:
            survey = _Survey(client, settings, inventory, int(at.timestamp()))
            omens.extend(survey.counters())
            omens.extend(survey.throttling())
    except (BadInput, NoAnswer) as error:
        return omens, str(error)
    return omens, None


@dataclass
class _Survey:
    client: httpx.Client
    settings: service.Prometheus
    inventory: Inventory | None
    at: int

    def counters(self) -> Iterator[Omen]:
        """Two samples a GPU, since increase() would read every sample of a day."""
        for metric, kind, words, threshold in _COUNTERS:
            for window, hours in _WINDOWS.items():
                now, then = self._by_gpu(metric), self._by_gpu(f"{metric} offset {hours}h")
                # A counter that has gone down was reset, and has counted from 0 since.
                for node, rise in self._worst(f"({now} < {then}) or ({now} - {then})"):
                    if not threshold or rise >= getattr(self._limits(node), threshold) * _EARLY_SHARE * hours:
                        yield Omen(node, kind, f"{words} rose by {rise:,.0f} on one GPU in the last {window}")

    def throttling(self) -> Iterator[Omen]:
        """The bits are 8 hardware slowdown, 32 and 64 heat, 128 power brake. A busy GPU at its power cap is well."""
        bits = self._by_gpu("CLOCKS_EVENT_REASONS")
        is_throttled = f"({bits} % 256 >= bool 32) + ({bits} % 16 >= bool 8) > bool 0"
        for node, share in self._worst(f"avg_over_time(({is_throttled})[1d:30m])"):
            if share >= _THROTTLED_SHARE:
                yield Omen(node, Kind.THROTTLING, f"one GPU was throttled for {share:.0%} of the last day")

    def _by_gpu(self, series: str) -> str:
        """Labels that come and go with jobs, pods and MIG are dropped."""
        return f"max by ({', '.join(self.settings.labels)}, UUID) (DCGM_FI_DEV_{series})"

    def _worst(self, by_gpu: str) -> Iterator[tuple[str, float]]:
        query = f"topk({_WORST_NODES}, max by ({', '.join(self.settings.labels)}) ({by_gpu}) > 0)"
        prometheus = Prometheus(self.client, time.monotonic() + self.settings.timeout)
        for labels, curve in prometheus.curves(query, Span(self.at, self.at, 1)).items():
            hosts = filter(None, map(dict(labels).get, self.settings.labels))
            if node := next(filter(None, map(self._node, hosts)), None):
                yield node, curve.last

    def _node(self, host: str) -> str | None:
        """One Prometheus may watch several fleets."""
        with suppress(BadInput):
            return self.inventory.resolve(host) if self.inventory else host
        return None

    def _limits(self, node: str) -> Thresholds:
        # Thresholds that only Ansible can work out leave the defaults.
        with suppress(BadInput, Stop):
            if self.inventory:
                return Policy.of({}, self.inventory.diagnosis_settings(node).thresholds).thresholds
        return Thresholds()
