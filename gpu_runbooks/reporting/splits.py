"""The same figures for parts of the incidents: by phase, by kind, by length and by date."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from ..settings.report import DAYS, Report, minutes_of
from .case import Case, Outcome
from .gathering import Gathered
from .losses import Loss
from .phases import PHASES
from .spread import rounded, share, spread
from .window import DAY, HOUR, stamp

OFFICE, AFTER = "office_hours", "after_hours"
_LENGTHS = (5 * 60, 15 * 60, HOUR, 4 * HOUR, DAY, 3 * DAY, 7 * DAY)
_MOST_PERIODS = 62


def by_phase(resolved: Iterable[Case]) -> list[dict[str, Any]]:
    seconds: dict[str, list[float]] = {phase: [] for phase in PHASES}
    for case in resolved:
        for phase, length in (case.phases or {}).items():
            seconds[phase].append(length)
    whole = sum(map(sum, seconds.values()))
    return [
        {
            "name": phase,
            "incidents": len(its),
            "hours": spread(its, HOUR),
            "share": share(sum(its), whole) if its else None,
        }
        for phase, its in seconds.items()
    ]


def by_name(
    gathered: Gathered, charged: Mapping[Case, float], names_of: Callable[[Case], Iterable[str | None]]
) -> list[dict[str, Any]]:
    """The costliest first. A loss that reaches into the window counts, although its incident does not."""
    cases: dict[str | None, list[Case]] = defaultdict(list)
    lost: dict[str | None, float] = defaultdict(float)
    incidents = set(gathered.incidents)
    for case in (it for it in gathered.cases if it in incidents or it in charged):
        for name in names_of(case):
            lost[name] += charged.get(case, 0)
            if case in incidents:
                cases[name].append(case)
    order = sorted(lost, key=lambda name: (-lost[name], -len(cases[name]), name or ""))
    return [part(name, cases[name], lost[name]) for name in order]


def part(name: str | None, cases: Sequence[Case], gpu_hours: float) -> dict[str, Any]:
    lengths = [it.seconds for it in cases if it.outcome is Outcome.RESOLVED]
    return {
        "name": name,
        "incidents": len(cases),
        "resolved": len(lengths),
        "open": sum(it.outcome is Outcome.OPEN for it in cases),
        "mttr_hours": spread(lengths, HOUR),
        "gpu_hours_lost": rounded(gpu_hours),
    }


def shift_of(site: Report) -> Callable[[Case], str]:
    """Whether it began in office hours, by the site's wall clock."""
    zone = UTC if site.time_zone == "UTC" else ZoneInfo(site.time_zone)
    (opens, minutes), days = minutes_of(site.office_hours), {DAYS.index(day) for day in site.office_days}
    opening = timedelta(minutes=opens)

    def shift(case: Case) -> str:
        # So that a shift which runs past midnight belongs to the day on which it began.
        moved = datetime.fromtimestamp(case.started_at, zone) - opening
        return OFFICE if moved.weekday() in days and moved.hour * 60 + moved.minute < minutes else AFTER

    return shift


def by_length(resolved: Iterable[Case]) -> list[dict[str, Any]]:
    counts = Counter(bisect_right(_LENGTHS, it.seconds) for it in resolved)
    limits = (*(rounded(it / HOUR) for it in _LENGTHS), None)
    return [{"under_hours": limit, "incidents": counts[place]} for place, limit in enumerate(limits)]


def by_period(gathered: Gathered, losses: Iterable[Loss]) -> list[dict[str, Any]]:
    """Days, weeks or longer, from the window's start. The last may be cut short."""
    span = gathered.span
    if not span.days:
        return []
    days = next((it for it in (1, 7, 28, 91) if span.days / it <= _MOST_PERIODS), None)
    length = DAY * (days or 364 * math.ceil(span.days / 364 / _MOST_PERIODS))
    edges = [span.start + place * length for place in range(math.ceil((span.end - span.start) / length))]
    counts = Counter(bisect_right(edges, it.started_at) - 1 for it in gathered.incidents)
    lost, ends = [0.0] * len(edges), [*edges[1:], span.end]
    for loss in losses:
        place = bisect_right(edges, loss.start) - 1
        while place < len(edges) and edges[place] < loss.end:
            lost[place] += loss.gpus * (min(loss.end, ends[place]) - max(loss.start, edges[place])) / HOUR
            place += 1
    return [
        {
            "since": stamp(start),
            "days": rounded((end - start) / DAY),
            "incidents": counts[place],
            "gpu_hours_lost": rounded(lost[place]),
        }
        for place, (start, end) in enumerate(zip(edges, ends, strict=True))
    ]
