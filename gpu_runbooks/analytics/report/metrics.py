"""The report's calculations: repair times, GPU-hours lost, failure rates and goodput.

Goodput follows Kokolis et al., arXiv:2410.21680.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from ...settings.sections import DAYS, Report, minutes_of
from ..times import DAY, HOUR, Span, stamp
from .sources import PHASES, Dataset, Outcome, Record

OFFICE, AFTER = "office_hours", "after_hours"
_START, _END = attrgetter("start"), attrgetter("end")
_REPAIR_TIME_BUCKETS = (5 * 60, 15 * 60, HOUR, 4 * HOUR, DAY, 3 * DAY, 7 * DAY)
_MAX_PERIODS = 62
# The ETTR formula assumes at most one failure between checkpoints, so it is inaccurate above this share of lost time.
_ROUGH_ABOVE = 0.25
_OUT_OF_RANGE = "the job fails too often for the formula: n·r·(u + c/2) is 1 or more"
_FOR_ETTR = ("job_gpus", "restart_time", "checkpoint_interval", "checkpoint_write_time")
_FOR_MFU = ("job_gpus", "flops_per_token", "tokens_per_second", "peak_flops")
# The settings that each figure needs. All but `mfu` also need a failure rate.
_NEEDS = {
    "mfu": _FOR_MFU,
    "failures_per_day": ("job_gpus",),
    "mttf_hours": ("job_gpus",),
    "ettr": _FOR_ETTR,
    "best_checkpoint_interval_seconds": ("job_gpus", "checkpoint_write_time"),
    "best_ettr": ("job_gpus", "restart_time", "checkpoint_write_time"),
    "effective_mfu": (*_FOR_ETTR, *_FOR_MFU[1:]),
    "cost_per_productive_gpu_hour": ("price", *_FOR_ETTR),
    "cost_per_useful_gpu_hour": ("price", *_FOR_ETTR, *_FOR_MFU[1:]),
}


def distribution(values: Iterable[float], unit: float = 1) -> dict[str, float | None]:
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
    """Interpolate between the two nearest ranks, like a spreadsheet's PERCENTILE."""
    rank = fraction * (len(ordered) - 1)
    below, above = ordered[math.floor(rank)], ordered[math.ceil(rank)]
    return below + (above - below) * (rank % 1)


@dataclass
class Caveats:
    """Collects the reasons why figures are missing, and warnings about the figures that are present."""

    site: Report
    # Why a figure is missing, by its path in the document.
    reasons: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def explain(self, figure: str, *settings: str, otherwise: str | None = None) -> None:
        """Record why a figure is missing: those of `settings` that are unset, or `otherwise` if all are set."""
        unset = [f"report.{name}" for name in settings if getattr(self.site, name) is None]
        if reason := f"set {', '.join(unset)}" if unset else otherwise:
            self.reasons[figure] = reason


class Loss(NamedTuple):
    """A number of GPUs lost to one incident over one interval: on its node, or in its jobs if `is_blast`."""

    record: Record
    start: float
    end: float
    # A negative number offsets a job's GPUs that already count as lost with their node.
    gpus: float
    is_blast: bool

    @property
    def gpu_hours(self) -> float:
        return self.gpus * (self.end - self.start) / HOUR


def losses_of(records: Iterable[Record], span: Span) -> list[Loss]:
    """Return the losses within the span, counting each GPU at most once at any time."""
    on_nodes: dict[str, list[Loss]] = defaultdict(list)
    on_jobs: dict[tuple[str, ...], list[Loss]] = defaultdict(list)
    shares: dict[tuple[str, ...], dict[str, float]] = defaultdict(dict)
    for record in records:
        if record.was_out:
            on_nodes[record.node].append(Loss(record, record.started_at, record.ended_at, record.gpus, False))
        for job in record.jobs or ():
            on_jobs[job.key].append(Loss(record, job.start, job.end, job.gpus, True))
            shares[job.key][record.node] = job.gpus_here
    outages = {node: _without_overlap(claims, span) for node, claims in on_nodes.items()}
    found = [loss for its in outages.values() for loss in its]
    for key, claims in on_jobs.items():
        stops = _without_overlap(claims, span)
        found += stops
        for node, gpus_here in shares[key].items() if stops else ():
            found += (
                Loss(stop.record, max(stop.start, outage.start), min(stop.end, outage.end), -gpus_here, True)
                for outage in _overlapping(outages.get(node, ()), stops[0].start, stops[-1].end)
                for stop in _overlapping(stops, outage.start, outage.end)
            )
    return found


def _without_overlap(claims: Iterable[Loss], span: Span) -> list[Loss]:
    pieces, covered = [], span.start
    for claim in sorted(claims, key=_START):
        start, end = max(claim.start, covered), min(claim.end, span.end)
        if end > start:
            pieces.append(Loss(claim.record, start, end, claim.gpus, claim.is_blast))
            covered = end
    return pieces


def _overlapping(pieces: Sequence[Loss], start: float, end: float) -> Iterator[Loss]:
    """Yield the pieces that overlap the interval. `pieces` must be sorted and disjoint."""
    for place in range(bisect_right(pieces, start, key=_END), len(pieces)):
        if pieces[place].start >= end:
            return
        yield pieces[place]


@dataclass(slots=True)
class Failure:
    """One failure of a node. Overlapping incidents count as one, because a node that is down cannot fail again."""

    first: Record
    # The incident that ends last.
    last: Record
    next: Failure | None = None


def failures_of(dataset: Dataset) -> list[Failure]:
    """Return the failures that began in the window."""
    found, latest = [], dict[str, Failure]()
    for record in (it for it in dataset.records if it.is_failure):
        earlier = latest.get(record.node)
        if earlier and (record.started_at < earlier.last.ended_at or record.started_at == earlier.first.started_at):
            earlier.last = record if record.ended_at > earlier.last.ended_at else earlier.last
            continue
        latest[record.node] = Failure(record, record)
        found.append(latest[record.node])
        if earlier:
            earlier.next = found[-1]
    in_window = set(dataset.in_window)
    return [it for it in found if it.first in in_window]


def recurrence(failures: list[Failure], dataset: Dataset, within: int) -> dict[str, Any]:
    """Count the repairs after which the node failed again within `within` seconds.

    The share leaves out all more recent repairs, because counting only those that have already failed would inflate it.
    """
    repairs = [it for it in failures if it.last.outcome is Outcome.RESOLVED]
    again = [(it, it.next) for it in repairs if it.next and it.next.first.started_at - it.last.ended_at <= within]
    latest = dataset.known_until - within
    followed = sum(it.last.ended_at <= latest for it in repairs)
    return {
        "within_days": round(within / DAY, 4),
        "repairs": len(repairs),
        "recurred": len(again),
        "same_fault": sum(
            bool(new.first.fault) and new.first.fault in (it.first.fault, it.last.fault) for it, new in again
        ),
        "too_recent": len(repairs) - followed,
        "share": share(sum(it.last.ended_at <= latest for it, _ in again), followed),
        "on_probation": sum(it.was_on_probation for it in dataset.incidents),
    }


def by_phase(resolved: Iterable[Record]) -> list[dict[str, Any]]:
    seconds: dict[str, list[float]] = {phase: [] for phase in PHASES}
    for record in resolved:
        for phase, length in (record.phases or {}).items():
            seconds[phase].append(length)
    whole = sum(map(sum, seconds.values()))
    return [
        {
            "name": phase,
            "incidents": len(its),
            "hours": distribution(its, HOUR),
            "share": share(sum(its), whole) if its else None,
        }
        for phase, its in seconds.items()
    ]


def by_name(
    dataset: Dataset, charged: Mapping[Record, float], names_of: Callable[[Record], Iterable[str | None]]
) -> list[dict[str, Any]]:
    """Break incidents down by name, costliest first. An earlier incident adds its loss in the window, but no count."""
    records: dict[str | None, list[Record]] = defaultdict(list)
    lost: dict[str | None, float] = defaultdict(float)
    incidents = set(dataset.incidents)
    for record in (it for it in dataset.records if it in incidents or it in charged):
        for name in names_of(record):
            lost[name] += charged.get(record, 0)
            if record in incidents:
                records[name].append(record)
    order = sorted(lost, key=lambda name: (-lost[name], -len(records[name]), name or ""))
    return [part(name, records[name], lost[name]) for name in order]


def part(name: str | None, records: Sequence[Record], gpu_hours: float) -> dict[str, Any]:
    lengths = [it.seconds for it in records if it.outcome is Outcome.RESOLVED]
    return {
        "name": name,
        "incidents": len(records),
        "resolved": len(lengths),
        "open": sum(it.outcome is Outcome.OPEN for it in records),
        "mttr_hours": distribution(lengths, HOUR),
        "gpu_hours_lost": rounded(gpu_hours),
    }


def shift_of(site: Report) -> Callable[[Record], str]:
    """Return a function that classes an incident as office hours or after hours, by its local start time."""
    zone = UTC if site.time_zone == "UTC" else ZoneInfo(site.time_zone)
    (opens, minutes), days = minutes_of(site.office_hours), {DAYS.index(day) for day in site.office_days}
    opening = timedelta(minutes=opens)

    def shift(record: Record) -> str:
        # Subtract the opening time, so that a shift past midnight belongs to the day on which it began.
        moved = datetime.fromtimestamp(record.started_at, zone) - opening
        return OFFICE if moved.weekday() in days and moved.hour * 60 + moved.minute < minutes else AFTER

    return shift


def by_length(resolved: Iterable[Record]) -> list[dict[str, Any]]:
    counts = Counter(bisect_right(_REPAIR_TIME_BUCKETS, it.seconds) for it in resolved)
    limits = (*(rounded(it / HOUR) for it in _REPAIR_TIME_BUCKETS), None)
    return [{"under_hours": limit, "incidents": counts[place]} for place, limit in enumerate(limits)]


def by_period(dataset: Dataset, losses: Iterable[Loss]) -> list[dict[str, Any]]:
    """Total the incidents and losses per day, week or longer period. The last period may be shorter."""
    span = dataset.span
    if not span.days:
        return []
    days = next((it for it in (1, 7, 28, 91) if span.days / it <= _MAX_PERIODS), None)
    length = DAY * (days or 364 * math.ceil(span.days / 364 / _MAX_PERIODS))
    edges = [span.start + place * length for place in range(math.ceil((span.end - span.start) / length))]
    counts = Counter(bisect_right(edges, it.started_at) - 1 for it in dataset.incidents)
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


def ettr(mttf: float, restart: float, interval: float, write: float) -> float | None:
    """Return the expected effective training time ratio (ETTR). The paper's n·r is 1 / `mttf`."""
    lost = (restart + interval / 2) / mttf
    return (1 - lost) / (1 + write / interval) if lost < 1 else None


def best_interval(mttf: float, write: float) -> float:
    """Return the Young-Daly optimal checkpoint interval, as the paper does."""
    return math.sqrt(2 * write * mttf)


def job_figures(rate: float | None, no_rate: str, caveats: Caveats) -> dict[str, Any]:
    """Compute a job's MTTF, ETTR and MFU from failures per 1,000 node-days. `no_rate` says why `rate` is None."""
    site = caveats.site
    restart, interval, write = site.restart_time, site.checkpoint_interval, site.checkpoint_write_time
    nodes = math.ceil(site.job_gpus / site.gpus_per_node) if site.job_gpus else None
    mttf = 1000 * DAY / (nodes * rate) if nodes and rate else None
    best = best_interval(mttf, write) if mttf and write else None
    goodput = ettr(mttf, restart, interval, write) if mttf and restart and interval and write else None
    mfu, too_high = _mfu(caveats)
    effective = mfu * goodput if mfu and goodput else None
    figures = {
        "failures_per_day": DAY / mttf if mttf else None,
        "mttf_hours": mttf / HOUR if mttf else None,
        "ettr": goodput,
        "best_checkpoint_interval_seconds": best,
        "best_ettr": ettr(mttf, restart, best, write) if mttf and restart and best and write else None,
        "mfu": mfu,
        "effective_mfu": effective,
        "cost_per_productive_gpu_hour": site.price / goodput if goodput and site.price is not None else None,
        "cost_per_useful_gpu_hour": site.price / effective if effective and site.price is not None else None,
    }
    for name in (name for name, value in figures.items() if value is None):
        cause = too_high if too_high and "peak_flops" in _NEEDS[name] else _OUT_OF_RANGE if rate else no_rate
        caveats.explain(f"job.{name}", *_NEEDS[name], otherwise=cause)
    if mttf and restart and any(it and _ROUGH_ABOVE < (restart + it / 2) / mttf < 1 for it in (interval, best)):
        caveats.warnings.append("Failures take over a quarter of the job's time, so its ETTR is only a rough figure.")
    return {"gpus": site.job_gpus, "nodes": nodes, **{name: rounded(value) for name, value in figures.items()}}


def _mfu(caveats: Caveats) -> tuple[float | None, str | None]:
    site = caveats.site
    if not (site.job_gpus and site.flops_per_token and site.tokens_per_second and site.peak_flops):
        return None, None
    mfu = site.flops_per_token * site.tokens_per_second / (site.job_gpus * site.peak_flops)
    advice = "report.peak_flops is one GPU's FLOPs a second, such as 989e12"
    return (mfu, None) if mfu <= 1 else (None, f"the settings give an MFU of {mfu:.3g}, which is above 1; {advice}")
