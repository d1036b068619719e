"""Renders the report as one HTML page with charts and no scripts, or as CSV with formulas escaped."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..importer import escape_formula
from ..times import HOUR, stamp
from . import layout, metrics
from .layout import Document, counted, length, number, percent
from .metrics import rounded
from .sources import PHASES, Outcome, Record
from .summary import Summary

_CURVE_POINTS = 80
_SI_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""))
_ROWS_SHOWN = 20
_STYLE = resources.files(__package__).joinpath("templates/report.css").read_text(encoding="utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_POLICY = f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; base-uri 'none'; form-action 'none'"
_TEMPLATES = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_COLUMNS = ("node", "started_at", "resolved_at", "fault", "rack", "status", "source", "id", "state", "reason")
_FIGURES = ("repair_hours", "gpu_hours_lost", "cost", "signals", "needed_a_person")
# The keys that can label the rows of a `by_*` list.
_LABELS = ("name", "since", "under_hours")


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
    x_ticks: Sequence[Tick]
    y_ticks: Sequence[Tick]
    # Drawn as dots on `line` if there is one, and otherwise as columns of `width`.
    marks: Sequence[Mark]
    width: float = 0
    line: str = ""


def as_html(document: layout.Document) -> str:
    return _TEMPLATES.get_template("report.html").render(
        policy=_POLICY,
        style=_STYLE,
        period=layout.period(document),
        made=layout.moment(document["generated_at"]),
        is_empty=layout.is_empty(document),
        warnings=document["warnings"],
        headline=layout.headline(document),
        charts=charts(document),
        sections=layout.sections(document),
        tables=layout.tables(document, _ROWS_SHOWN),
        missing_tables=layout.missing_tables(document),
        unknown=layout.UNKNOWN,
    )


def charts(document: Document) -> list[Chart]:
    found = [
        _over_time(document, "gpu_hours_lost", "GPU-hours lost"),
        _over_time(document, "incidents", "Incidents"),
        _repair_times(document),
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


def _repair_times(document: Document) -> Chart | None:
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
    y_ticks = [Tick(100 - 100 * place / steps, _short(place * step)) for place in range(steps + 1)]
    x_ticks = [Tick((place + 0.5) * slot, label) for place, label in enumerate(labels) if label]
    marks = [
        Mark((place + 0.5) * slot, 100 - 100 * value / (steps * step), f"{name}: {number(value)}")
        for place, (value, name) in enumerate(zip(values, names, strict=True))
    ]
    return Chart(title, note, x_ticks, y_ticks, marks, width=min(slot * 0.76, 12))


def _ettr(document: Document) -> Chart | None:
    job, site = document["job"], document["settings"]
    best, own = job["best_checkpoint_interval_seconds"], site["checkpoint_interval"]
    if not (job["best_ettr"] and job["mttf_hours"] and best):
        return None
    low, high = min(best / 12, (own or best) / 2), max(best * 12, (own or best) * 2)

    def ettr(interval: float) -> float:
        return (
            metrics.ettr(job["mttf_hours"] * HOUR, site["restart_time"], interval, site["checkpoint_write_time"]) or 0
        )

    intervals = [low * (high / low) ** (place / _CURVE_POINTS) for place in range(_CURVE_POINTS + 1)]
    step = max(_round_step((1 - min(map(ettr, intervals))) / 5), 0.001)
    steps = max(math.ceil(round((1 - min(map(ettr, intervals))) / step, 6)), 1)

    def mark(interval: float, label: str = "") -> Mark:
        return Mark(100 * math.log(interval / low, high / low), 100 * (1 - ettr(interval)) / (steps * step), label)

    marks = [mark(best, "best"), *([mark(own, "now")] if own and job["ettr"] else [])]
    note = f"Best: {percent(job['best_ettr'])} at {length(best / HOUR)}"
    note += f". Now: {percent(job['ettr'])} at {length(own / HOUR)}" if job["ettr"] else ""
    x_ticks = [Tick(at, length(low * (high / low) ** (at / 100) / HOUR)) for at in (10, 37, 63, 90)]
    y_ticks = [Tick(100 * place / steps, f"{round(100 - 100 * place * step, 1):g}%") for place in range(steps + 1)]
    line = " ".join(f"{it.x:.2f},{it.y:.2f}" for it in map(mark, intervals))
    return Chart("Goodput by checkpoint interval", note, x_ticks, y_ticks, marks, line=line)


def _round_step(least: float) -> float:
    """Round up to one, two or five times a power of ten."""
    power = 10.0 ** math.floor(math.log10(max(least, 1e-9)))
    return next(it * power for it in (1, 2, 5, 10) if it * power >= least)


def _short(value: float) -> str:
    size, letter = next((it for it in _SI_PREFIXES if value >= it[0]), _SI_PREFIXES[-1])
    return f"{value / size:g}{letter}"


def incidents_csv(summary: Summary) -> str:
    """Export the resolved and open incidents. `import` would mistake any other outcome for a repair."""
    price = summary.document["settings"]["price"]
    records = (it for it in summary.incidents if it.outcome in (Outcome.RESOLVED, Outcome.OPEN))
    headings = (*_COLUMNS, *_FIGURES, *(f"{phase}_hours" for phase in PHASES))
    return _csv(headings, (_incident(it, summary.charged.get(it, 0), price) for it in records))


def figures_csv(summary: Summary) -> str:
    """Export the summary with one figure per row."""
    document = summary.document
    rows: list[Sequence[object]] = []
    for key, value in document.items():
        if key.startswith("by_"):
            for part in value:
                label = next(it for it in _LABELS if it in part)
                rows += [(path, part[label], it, None) for path, it in _flatten(key, part) if path != f"{key}.{label}"]
        elif key not in ("oldest_open", "missing", "warnings"):
            rows += [(path, None, it, _missing_reason(path, document["missing"])) for path, it in _flatten(key, value)]
    rows += [("warning", None, None, warning) for warning in document["warnings"]]
    return _csv(("figure", "of", "value", "note"), rows)


def _incident(record: Record, gpu_hours: float, price: float | None) -> list[object]:
    is_resolved, phases = record.outcome is Outcome.RESOLVED, record.phases or {}
    resolved_at = stamp(record.ended_at) if is_resolved else None
    return [
        *(record.node, stamp(record.started_at), resolved_at, record.fault, record.rack),
        *(record.outcome, "imported" if record.id is None else "runner", record.id, record.state, record.reason),
        rounded(record.seconds / HOUR) if is_resolved else None,
        rounded(gpu_hours),
        None if price is None else round(gpu_hours * price, 2),
        record.signals,
        record.needed_a_person if is_resolved else None,
        *(rounded(phases[phase] / HOUR) if phase in phases else None for phase in PHASES),
    ]


def _flatten(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flatten(f"{path}.{key}", inner)
    else:
        yield path, " ".join(value) if isinstance(value, list) else value


def _missing_reason(path: str, missing: Mapping[str, str]) -> str | None:
    return missing.get(path) or missing.get(path.partition(".")[0])


def _csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    sheet = io.StringIO()
    writer = csv.writer(sheet)
    writer.writerow(headings)
    writer.writerows([escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return sheet.getvalue()
