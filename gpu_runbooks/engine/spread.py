"""Whether faults are spreading through a scope, however slowly. The runner and `replay` both ask here."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from dataclasses import dataclass

from .admission import Scope

# Times the limit, and times the window. Each step catches half the pace of the one before: the longer the time, the
# less a count strays from its mean by chance.
_STEPS = ((1, 1), (2, 4), (4, 16), (8, 64))
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


@dataclass(frozen=True)
class Spread:
    nodes: list[str]
    seconds: int
    # None where the nodes count whatever their faults.
    fault: str | None

    def __str__(self) -> str:
        window = next(f"{self.seconds // size} {unit}" for unit, size in _UNITS if self.seconds % size == 0)
        return f"{len(self.nodes)} nodes failed{f' with {self.fault}' * bool(self.fault)} within {window}"


def longest_window(scope: Scope) -> int:
    return _STEPS[-1][1] * max(scope.breaker_window, scope.same_fault_window)


class Failures:
    """When each node of a scope last failed, in Unix seconds: at all, under None, and with each fault."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._latest: dict[str | None, dict[str, float]] = defaultdict(dict)
        self._times: dict[str | None, list[float]] = defaultdict(list)

    def add(self, node: str, fault: str | None, at: float) -> None:
        """In the order of time."""
        for kind in {None, fault}:
            latest, times = self._latest[kind], self._times[kind]
            if node in latest:
                del times[bisect_left(times, latest[node])]
            latest[node] = at
            insort(times, at)

    def spread(self, fault: str | None, now: float) -> Spread | None:
        """What trips the breaker, now that a node has failed with this fault."""
        scope = self._scope
        windows = {fault: scope.same_fault_window} | {None: scope.breaker_window}
        # Or a small fleet could never reach the higher steps.
        most = max(scope.breaker, scope.nodes // 2)
        for more, longer in _STEPS:
            for kind, window in windows.items():
                since, times = now - longer * window, self._times[kind]
                limit = min(more * scope.breaker, most) if kind else more * scope.breaker
                if len(times) - bisect_right(times, since) >= limit:
                    return Spread([it for it, at in self._latest[kind].items() if at > since], longer * window, kind)
        return None
