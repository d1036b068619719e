"""Nodes that fail more often than bad luck explains."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import exp, lgamma, log

from .failures import Failure
from .hazard import separate_starts

DAYS = 90
_FEWEST, _BY_LUCK = 3, 0.01


def find(failures: Mapping[str, Sequence[Failure]], nodes: int) -> dict[str, str]:
    """Each with its reason."""
    recent = {node: _recent(its) for node, its in failures.items()}
    total, found = sum(recent.values()), {}
    for node, count in recent.items():
        usual = (total - count) / max(nodes - 1, 1)
        if count >= _FEWEST and _chance_of_at_least(count, usual) < _BY_LUCK:
            found[node] = f"a lemon: {count} separate failures in {DAYS} days, against {usual:.1f} for other nodes"
    return found


def _recent(failures: Sequence[Failure]) -> int:
    return sum(start >= -DAYS for start in separate_starts(failures)) if failures[-1].start >= -DAYS else 0


def _chance_of_at_least(count: int, mean: float) -> float:
    """Of a Poisson count."""
    return 1 - sum(exp(fewer * log(mean) - mean - lgamma(fewer + 1)) for fewer in range(count)) if mean else 0
