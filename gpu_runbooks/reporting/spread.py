"""Averages and shares. Of nothing they are None, never zero."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence


def spread(values: Iterable[float], unit: float = 1) -> dict[str, float | None]:
    ordered = sorted(values)
    if not ordered:
        return dict.fromkeys(("mean", "median", "p90"))
    figures = {
        "mean": math.fsum(ordered) / len(ordered),
        "median": _quantile(ordered, 0.5),
        "p90": _quantile(ordered, 0.9),
    }
    return {name: rounded(value / unit) for name, value in figures.items()}


def share(part: float, whole: float) -> float | None:
    return rounded(part / whole) if whole else None


def rounded(value: float | None) -> float | None:
    # Adding zero turns -0.0 into 0.0.
    return None if value is None else round(value, 6) + 0.0


def _quantile(ordered: Sequence[float], fraction: float) -> float:
    """Between the two nearest ranks, as a spreadsheet's PERCENTILE has it."""
    rank = fraction * (len(ordered) - 1)
    below, above = ordered[math.floor(rank)], ordered[math.ceil(rank)]
    return below + (above - below) * (rank % 1)
