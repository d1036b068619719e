"""The charts' geometry, in percent of the plot, so that the labels keep their size on any screen."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from . import goodput
from .layout import Document
from .window import HOUR
from .wording import counted, length, number, percent

_CURVE_POINTS = 80
_SHORT = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""))


class Tick(NamedTuple):
    at: float
    label: str


class Mark(NamedTuple):
    x: float
    y: float
    label: str


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    across: Sequence[Tick]
    up: Sequence[Tick]
    # Columns of this width, or else dots on the line.
    marks: Sequence[Mark]
    width: float = 0
    line: str = ""


def charts(document: Document) -> list[Chart]:
    found = [
        _over_time(document, "gpu_hours_lost", "GPU-hours lost"),
        _over_time(document, "incidents", "Incidents"),
        _lengths(document),
        _ettr(document),
    ]
    return [it for it in found if it]


def _over_time(document: Document, key: str, title: str) -> Chart | None:
    periods = document["by_period"]
    if not any(it[key] for it in periods):
        return None
    dates, step = [it["since"][:10] for it in periods], math.ceil(len(periods) / 3)
    labels = [date if place % step == step // 2 else "" for place, date in enumerate(dates)]
    days = math.ceil(periods[0]["days"])
    note = {1: "Each day", 7: "Each week"}.get(days, f"Every {days:,} days")
    note += "; the last column covers less" if periods[-1]["days"] < periods[0]["days"] else ""
    return _columns(title, note, [it[key] for it in periods], labels, [f"From {date}" for date in dates])


def _lengths(document: Document) -> Chart | None:
    if not document["resolved"]:
        return None
    limits = [length(it["under_hours"]) for it in document["by_length"][:-1]]
    short = [it.replace(" min", "m").replace(" ", "").replace("60m", "1h") for it in limits]
    labels = [*(f"<{it}" for it in short), f"{short[-1]}+"]
    names = [*(f"Under {it}" for it in limits), f"{limits[-1]} or more"]
    counts = [it["incidents"] for it in document["by_length"]]
    return _columns("Time to repair", counted(document["resolved"], "resolved incident"), counts, labels, names)


def _columns(title: str, note: str, values: Sequence[float], labels: Sequence[str], names: Sequence[str]) -> Chart:
    step = _round_step(max(values) / 5)
    step = max(step, 1) if isinstance(values[0], int) else step
    steps, slot = math.ceil(max(values) / step), 100 / len(values)
    up = [Tick(100 - 100 * place / steps, _short(place * step)) for place in range(steps + 1)]
    across = [Tick((place + 0.5) * slot, label) for place, label in enumerate(labels) if label]
    marks = [
        Mark((place + 0.5) * slot, 100 - 100 * value / (steps * step), f"{name}: {number(value)}")
        for place, (value, name) in enumerate(zip(values, names, strict=True))
    ]
    return Chart(title, note, across, up, marks, width=min(slot * 0.76, 12))


def _ettr(document: Document) -> Chart | None:
    job, site = document["job"], document["settings"]
    best, own = job["best_checkpoint_interval_seconds"], site["checkpoint_interval"]
    if not (job["best_ettr"] and job["mttf_hours"] and best):
        return None
    low, high = min(best / 12, (own or best) / 2), max(best * 12, (own or best) * 2)

    def ettr(interval: float) -> float:
        return (
            goodput.ettr(job["mttf_hours"] * HOUR, site["restart_time"], interval, site["checkpoint_write_time"]) or 0
        )

    intervals = [low * (high / low) ** (place / _CURVE_POINTS) for place in range(_CURVE_POINTS + 1)]
    step = max(_round_step((1 - min(map(ettr, intervals))) / 5), 0.001)
    steps = max(math.ceil(round((1 - min(map(ettr, intervals))) / step, 6)), 1)

    def mark(interval: float, label: str = "") -> Mark:
        return Mark(100 * math.log(interval / low, high / low), 100 * (1 - ettr(interval)) / (steps * step), label)

    marks = [mark(best, "best"), *([mark(own, "now")] if own and job["ettr"] else [])]
    note = f"Best: {percent(job['best_ettr'])} at {length(best / HOUR)}"
    note += f". Now: {percent(job['ettr'])} at {length(own / HOUR)}" if job["ettr"] else ""
    across = [Tick(at, length(low * (high / low) ** (at / 100) / HOUR)) for at in (10, 37, 63, 90)]
    up = [Tick(100 * place / steps, f"{round(100 - 100 * place * step, 1):g}%") for place in range(steps + 1)]
    line = " ".join(f"{it.x:.2f},{it.y:.2f}" for it in map(mark, intervals))
    return Chart("Goodput by checkpoint interval", note, across, up, marks, line=line)


def _round_step(least: float) -> float:
    """One, two or five times a power of ten."""
    power = 10.0 ** math.floor(math.log10(max(least, 1e-9)))
    return next(it * power for it in (1, 2, 5, 10) if it * power >= least)


def _short(value: float) -> str:
    size, letter = next((it for it in _SHORT if value >= it[0]), _SHORT[-1])
    return f"{value / size:g}{letter}"
