"""The report as CSV. No cell can become a formula, whichever delimiter the spreadsheet expects."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..history.formulas import guarded
from .case import Case, Outcome
from .phases import PHASES
from .spread import rounded
from .summary import Summary
from .window import HOUR, stamp

_COLUMNS = ("node", "started_at", "resolved_at", "fault", "rack", "status", "source", "id", "state", "reason")
_FIGURES = ("repair_hours", "gpu_hours_lost", "cost", "signals", "needed_a_person")
# The field that tells a list's rows apart.
_LABELS = ("name", "since", "under_hours")


def incidents(summary: Summary) -> str:
    """Only the resolved and the open ones: `import` would take any other row for a repair."""
    price = summary.document["settings"]["price"]
    cases = (it for it in summary.incidents if it.outcome in (Outcome.RESOLVED, Outcome.OPEN))
    headings = (*_COLUMNS, *_FIGURES, *(f"{phase}_hours" for phase in PHASES))
    return _sheet(headings, (_incident(it, summary.charged.get(it, 0), price) for it in cases))


def figures(summary: Summary) -> str:
    """One figure a row."""
    document = summary.document
    rows: list[Sequence[object]] = []
    for key, value in document.items():
        if key.startswith("by_"):
            for part in value:
                label = next(it for it in _LABELS if it in part)
                rows += [(path, part[label], it, None) for path, it in _flat(key, part) if path != f"{key}.{label}"]
        elif key not in ("oldest_open", "missing", "warnings"):
            rows += [(path, None, it, _why(path, document["missing"])) for path, it in _flat(key, value)]
    rows += [("warning", None, None, warning) for warning in document["warnings"]]
    return _sheet(("figure", "of", "value", "note"), rows)


def _incident(case: Case, gpu_hours: float, price: float | None) -> list[object]:
    is_resolved, phases = case.outcome is Outcome.RESOLVED, case.phases or {}
    return [
        *(case.node, stamp(case.started_at), stamp(case.ended_at) if is_resolved else None, case.fault, case.rack),
        *(case.outcome, "imported" if case.id is None else "runner", case.id, case.state, case.reason),
        rounded(case.seconds / HOUR) if is_resolved else None,
        rounded(gpu_hours),
        None if price is None else round(gpu_hours * price, 2),
        case.signals,
        case.needed_a_person if is_resolved else None,
        *(rounded(phases[phase] / HOUR) if phase in phases else None for phase in PHASES),
    ]


def _flat(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flat(f"{path}.{key}", inner)
    else:
        yield path, " ".join(value) if isinstance(value, list) else value


def _why(path: str, missing: Mapping[str, str]) -> str | None:
    return missing.get(path) or missing.get(path.partition(".")[0])


def _sheet(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    sheet = io.StringIO()
    writer = csv.writer(sheet)
    writer.writerow(headings)
    writer.writerows([guarded(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return sheet.getvalue()
