"""What each of a GPU's measures is now and usually, and since when it has been abnormal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from statistics import quantiles

from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.policy import Thresholds

from .boards import Board, Measure
from .curve import HOUR, Counter, Curve
from .history import Trend

OFF_ITS_PEERS = 0.1
# A counter begins to rise well before it reaches the rate that makes a finding.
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
_WORDS = {
    Measure.SM_CLOCK: "SM clock",
    Measure.ECC_CORRECTED: "corrected ECC errors",
    Measure.ECC_UNCORRECTED: "uncorrected ECC errors",
    Measure.NVLINK_CRC_ERRORS: "NVLink CRC errors",
    Measure.NVLINK_REPLAYS: "NVLink replays",
    Measure.NVLINK_RECEIVE_ERRORS: "NVLink receive errors",
    Measure.PCIE_REPLAYS: "PCIe replays",
}


@dataclass
class Trends:
    """Of one board among those of its node."""

    board: Board
    node: Sequence[Board]
    limits: Thresholds
    now: float

    def __iter__(self) -> Iterator[Trend]:
        for measure in filter(self.board.curves.__contains__, Measure):
            curve, per_hour = self.board.curves[measure], self._rates.get(measure)
            yield self._of_counter(measure, Counter(curve), per_hour) if per_hour else self._of_gauge(measure, curve)
        if self.now - self.board.last_seen > _SILENT_SECONDS:
            since = moment(self.board.last_seen)
            said = f"{self.board.name} has had no metrics since {since:%F %R} UTC"
            yield Trend(self.board.name, "silent", None, None, since, said)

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
        calm = [time for time in counter.times if since is None or time < since]
        usual = counter.samples[calm[-1]] * HOUR / (calm[-1] - first) if calm[-1] - first >= HOUR else None
        return self._trend(measure, usual, counter.rise_in_hour_to(counter.end), " an hour", since, counter)

    def _of_gauge(self, measure: Measure, curve: Curve) -> Trend:
        since = curve.start_of_last_run(lambda time: self._is_abnormal(measure, curve.samples[time], time))
        usual = curve.median(curve.times[0], curve.end if since is None else since - 1)
        return self._trend(measure, usual, curve.last, _UNITS.get(measure, ""), since, curve)

    def _is_abnormal(self, measure: Measure, value: float, time: float) -> bool:
        match measure:
            case Measure.TEMPERATURE:
                return value >= self.limits.hot_celsius or self._against_peers(measure, value, time) > OFF_ITS_PEERS
            case Measure.MEMORY_TEMPERATURE:
                return value >= self.limits.hot_memory_celsius
            case Measure.SM_CLOCK:
                return self._against_peers(measure, value, time) < -OFF_ITS_PEERS
            case Measure.REMAP_PENDING | Measure.REMAP_FAILED:
                return value > 0
            case _:
                return False

    def _against_peers(self, measure: Measure, value: float, time: float) -> float:
        """The share by which a busy GPU is outside the middle third of equally busy ones; 0 if it has no peers."""
        load = self.board.at(Measure.UTILISATION, time) or 0
        values = [
            theirs
            for peer in self.node
            if peer.model == self.board.model
            if abs((peer.at(Measure.UTILISATION, time) or 0) - load) <= _EQUALLY_BUSY_POINTS
            if (theirs := peer.at(measure, time))
        ]
        if len(values) < _FEWEST_TO_COMPARE or load < self.limits.busy_percent:
            return 0
        # Not the median: half of a server's GPUs get air that the other half has warmed.
        low, high = quantiles(values, n=3, method="inclusive")
        return value / min(max(value, low), high) - 1

    def _trend(
        self, measure: Measure, usual: float | None, now: float, unit: str, since: float | None, curve: Curve
    ) -> Trend:
        said = f"{self.board.name}: {_WORDS.get(measure, measure.replace('_', ' '))} {now:.0f}{unit}"
        said += "" if usual is None else f", usually {usual:.0f}"
        if since is not None:
            said += f", since {moment(since):%F %R} UTC" + " or earlier" * (since in curve.times[:2])
        rounded = None if usual is None else round(usual, 2)
        return Trend(self.board.name, measure, rounded, now, None if since is None else moment(since), said)


def moment(time: float) -> datetime:
    return datetime.fromtimestamp(round(time), UTC)
