"""One series of samples, and the questions that are asked of it."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping
from itertools import accumulate, pairwise, takewhile
from statistics import median

HOUR = 3600


class Curve:
    """Values by Unix time. It has at least one."""

    def __init__(self, samples: Mapping[float, float]) -> None:
        self.samples = dict(sorted(samples.items()))
        self.times = list(self.samples)
        self.end = self.times[-1]
        self.last = self.samples[self.end]

    def median(self, start: float, end: float) -> float | None:
        inside = self.times[bisect_left(self.times, start) : bisect_right(self.times, end)]
        return median(self.samples[time] for time in inside) if inside else None

    def start_of_last_run(self, holds: Callable[[float], bool]) -> float | None:
        """The first of the latest times at which something holds without a break."""
        return min(takewhile(holds, reversed(self.times)), default=None)


class Counter(Curve):
    """Errors since its first sample. A counter that has gone down was reset, and has counted from 0 since."""

    def __init__(self, curve: Curve) -> None:
        rises = (now - then if now >= then else now for then, now in pairwise(curve.samples.values()))
        super().__init__(dict(zip(curve.times, accumulate(rises, initial=0.0), strict=True)))

    def rise_in_hour_to(self, time: float) -> float:
        return self.samples[time] - self.samples[self._an_hour_before(time)]

    def rising_since(self, per_hour: float) -> float | None:
        """The first rise of the latest hours that each had so many."""
        reached = self.start_of_last_run(lambda time: self.rise_in_hour_to(time) >= per_hour)
        if reached is None:
            return None
        before = self.samples[self._an_hour_before(reached)]
        return next(time for time, value in self.samples.items() if value > before)

    def _an_hour_before(self, time: float) -> float:
        return self.times[bisect_left(self.times, time - HOUR)]
