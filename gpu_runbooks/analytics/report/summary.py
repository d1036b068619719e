"""Assembles the report's figures into the document that `report --json` prints."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from ...inventory.hosts import Inventory
from ...model.incident import State
from ...model.investigation import Investigation
from ...settings import Settings
from ..times import DAY, HOUR, Span, stamp
from . import metrics, sources
from .metrics import Caveats, Loss, distribution, failures_of, losses_of, recurrence, rounded, share
from .sources import Dataset, Outcome, Record, StoredIncidents, build_dataset

_OPEN_LISTED = 100
_NOT_IMPORTED = "imported incidents do not record this, and the runner has {} none"


@dataclass(frozen=True)
class Summary:
    document: dict[str, Any]
    incidents: Sequence[Record]
    # The GPU-hours that each incident lost within the window.
    charged: Mapping[Record, float]


@sources.gc_paused()
def summarise(stored: StoredIncidents, settings: Settings, inventory: Inventory | None) -> Summary:
    site, caveats = settings.report, Caveats(settings.report)
    dataset = build_dataset(stored, site, inventory)
    span, incidents = dataset.span, dataset.incidents
    racks = inventory.racks if inventory else {}
    for record in dataset.records:
        record.rack = record.rack or racks.get(record.node)
    # Whatever the window, an open incident loses nothing after the history's end.
    losses = losses_of(dataset.records, Span(span.start, min(span.end, dataset.known_until)))
    failures = failures_of(dataset)
    charged: dict[Record, float] = defaultdict(float)
    for loss in losses:
        charged[loss.record] += loss.gpu_hours
    rate, reliability = _reliability(dataset, len(failures), losses, inventory, caveats)
    no_rate = caveats.reasons.get("reliability.failures_per_1000_node_days", "no node failed; set report.failure_rate")
    document = {
        "generated_at": stamp(int(dataset.now)),
        "window": {"since": stamp(span.start), "until": stamp(span.end), "days": rounded(span.days)},
        **_counts(dataset),
        "mttr_hours": distribution((it.seconds for it in dataset.resolved), HOUR),
        **_handling(dataset, caveats),
        "recurrence": recurrence(failures, dataset, site.recurrence_window),
        "lost": _lost(dataset, losses, caveats),
        "reliability": reliability,
        "job": metrics.job_figures(site.failure_rate or rate, no_rate, caveats),
        "failed_jobs": _failed_jobs(stored.investigations),
        "by_phase": metrics.by_phase(dataset.resolved),
        **_breakdowns(dataset, charged, settings, inventory, caveats),
        "by_length": metrics.by_length(dataset.resolved),
        "by_period": metrics.by_period(dataset, losses),
        "oldest_open": _oldest_open(dataset),
        "settings": site.model_dump(),
    }
    _warn_of_future_dates(dataset, caveats)
    _warn_of_an_old_import(dataset, caveats)
    if not dataset.resolved:
        caveats.explain("mttr_hours", otherwise="no incident is resolved")
    if document["recurrence"]["share"] is None:
        caveats.explain("recurrence.share", otherwise="no repair is older than report.recurrence_window")
    return Summary({**document, "missing": caveats.reasons, "warnings": caveats.warnings}, incidents, charged)


def _warn_of_future_dates(dataset: Dataset, caveats: Caveats) -> None:
    """Warn of imported dates in the future. Allow one day, for local times that were read as UTC."""
    if dataset.span.end > dataset.now + DAY:
        caveats.warnings.append(
            f"An imported date is in the future, so rates and losses run to {stamp(dataset.span.end)[:10]}."
            " Give --until."
        )


def _warn_of_an_old_import(dataset: Dataset, caveats: Caveats) -> None:
    if dataset.known_until < dataset.span.end and any(it.outcome is Outcome.OPEN for it in dataset.records):
        ended = stamp(dataset.known_until)[:10]
        caveats.warnings.append(f"The imported history ends on {ended}, so its open incidents lose nothing after that.")


def _counts(dataset: Dataset) -> dict[str, int]:
    outcomes = Counter(it.outcome for it in dataset.in_window)
    return {
        "incidents": len(dataset.incidents),
        "imported": sum(it.id is None for it in dataset.incidents),
        "resolved": outcomes[Outcome.RESOLVED],
        "mitigated": sum(it.state == State.MITIGATED for it in dataset.resolved),
        "open": outcomes[Outcome.OPEN],
        "open_from_before": sum(
            it.outcome is Outcome.OPEN and it.started_at < dataset.span.start for it in dataset.records
        ),
        "cancelled": outcomes[Outcome.CANCELLED],
        "observed": outcomes[Outcome.OBSERVED],
        "false_alarms": outcomes[Outcome.FALSE_ALARM],
        "joined": outcomes[Outcome.JOINED],
    }


def _handling(dataset: Dataset, caveats: Caveats) -> dict[str, Any]:
    """Compute the figures that only the runner's incidents have: unattended repairs and signals per incident."""
    resolved = [it for it in dataset.resolved if it.id is not None]
    unattended = sum(not it.needed_a_person for it in resolved)
    signals = [it.signals for it in dataset.incidents if it.signals is not None]
    if not resolved:
        caveats.explain("by_phase", otherwise=_NOT_IMPORTED.format("resolved"))
        caveats.explain("no_person.share", otherwise=_NOT_IMPORTED.format("resolved"))
    if not signals:
        caveats.explain("signals_per_incident", otherwise=_NOT_IMPORTED.format("handled"))
    return {
        "no_person": {"resolved": unattended, "of": len(resolved), "share": share(unattended, len(resolved))},
        "signals_per_incident": {**distribution(signals), "most": max(signals, default=None)},
    }


def _failed_jobs(investigations: Sequence[Investigation]) -> dict[str, Any]:
    """Times run from the job's first sign of failure. The wait in the queue is the scheduler's, and stands apart."""

    def hours(start: str, end: str) -> dict[str, float | None]:
        spans = ((getattr(it, start), getattr(it, end)) for it in investigations)
        return distribution((max((late - early).total_seconds(), 0) for early, late in spans if early and late), HOUR)

    return {
        "investigated": len(investigations),
        "with_culprit": sum(bool(it.found_at) for it in investigations),
        "requeued": sum(bool(it.requeued_at) for it in investigations),
        "hours_to_culprit": hours("failed_at", "found_at"),
        "hours_to_running_again": hours("failed_at", "running_at"),
        "hours_in_the_queue": hours("requeued_at", "running_at"),
    }


def _lost(dataset: Dataset, losses: Sequence[Loss], caveats: Caveats) -> dict[str, Any]:
    site, days = caveats.site, dataset.span.days
    total, blast = sum(it.gpu_hours for it in losses), sum(it.gpu_hours for it in losses if it.is_blast)
    records = {*dataset.incidents, *(it.record for it in losses)}
    unknown = sum(it.jobs is None for it in records)
    if no_job_data := 0 < unknown == len(records):
        caveats.reasons["lost.blast_gpu_hours"] = "imported incidents name no jobs; set report.blast_gpus"
    if not days:
        caveats.explain("lost.gpu_hours_per_day", otherwise="the window is empty")
    caveats.explain("lost.cost", "price")
    caveats.explain("lost.cost_per_day", "price", otherwise=caveats.reasons.get("lost.gpu_hours_per_day"))
    return {
        "gpu_hours": rounded(total),
        "gpu_hours_per_day": share(total, days),
        "node_gpu_hours": rounded(total - blast),
        "blast_gpu_hours": None if no_job_data else rounded(blast),
        "incidents_without_blast_radius": unknown,
        "open_gpu_hours": rounded(sum(it.gpu_hours for it in losses if it.record.outcome is Outcome.OPEN)),
        "cost": None if site.price is None else round(total * site.price, 2),
        "cost_per_day": None if site.price is None or not days else round(total * site.price / days, 2),
        "currency": site.currency,
    }


def _reliability(
    dataset: Dataset, failures: int, losses: Sequence[Loss], inventory: Inventory | None, caveats: Caveats
) -> tuple[float | None, dict[str, Any]]:
    nodes = caveats.site.nodes or (len(inventory.nodes) if inventory else None)
    days_out = sum(it.end - it.start for it in losses if not it.is_blast) / DAY
    node_days = max(nodes * dataset.span.days - days_out, 0) if nodes else None
    rate = 1000 * failures / node_days if node_days and dataset.records else None
    if rate is None:
        why = "there is no history of nodes in service" if nodes else "set report.nodes, or inventory"
        caveats.reasons["reliability.failures_per_1000_node_days"] = why
    named = len({it.node for it in dataset.incidents})
    if nodes and named > nodes:
        caveats.warnings.append(
            f"The incidents name {named:,} nodes, and the fleet has only {nodes:,}. Check report.nodes."
        )
    # Without the fleet's size, the nodes that have never failed are missing, so this is a lower bound.
    counted = nodes or len({it.node for it in dataset.records})
    hours_in_service = max(counted * dataset.span.days - days_out, 0) * DAY / HOUR
    figures = {"nodes": nodes, "node_days": rounded(node_days), "failures": failures, "nodes_counted": counted}
    mttf = {"node_mttf_hours": hours_in_service, "fleet_mttf_hours": dataset.span.days * DAY / HOUR}
    for name, hours in mttf.items():
        figures[name] = share(hours, failures)
        caveats.explain(f"reliability.{name}", otherwise=None if failures else "no node failed in this window")
    return rate, {**figures, "failures_per_1000_node_days": rounded(rate)}


def _breakdowns(
    dataset: Dataset, charged: Mapping[Record, float], settings: Settings, inventory: Inventory | None, caveats: Caveats
) -> dict[str, Any]:
    @cache
    def groups_of(node: str) -> Sequence[str | None]:
        groups = inventory.groups_of(node) - {"all", "ungrouped"} if inventory else set()
        return list(groups - {settings.group} or groups) or [None]

    shift_of, has_racks = metrics.shift_of(settings.report), any(it.rack for it in dataset.records)
    shifts = {it["name"]: it for it in metrics.by_name(dataset, charged, lambda record: [shift_of(record)])}
    if not inventory:
        caveats.reasons["by_group"] = "set inventory"
    return {
        "by_fault": metrics.by_name(dataset, charged, lambda record: [record.fault]),
        "by_group": metrics.by_name(dataset, charged, lambda record: groups_of(record.node)) if inventory else [],
        "by_rack": metrics.by_name(dataset, charged, lambda record: [record.rack]) if has_racks else [],
        "by_hours": [shifts.get(name) or metrics.part(name, [], 0) for name in (metrics.OFFICE, metrics.AFTER)],
    }


def _oldest_open(dataset: Dataset) -> list[dict[str, Any]]:
    """List the oldest open incidents. Those from before the window count too, since they still lose GPU-hours."""
    records = [it for it in dataset.records if it.outcome is Outcome.OPEN and it.started_at <= dataset.span.end]
    as_of = min(dataset.known_until, dataset.now)
    return [
        {
            "id": it.id,
            "node": it.node,
            "fault": it.fault,
            "state": it.state,
            "reason": it.reason,
            "started_at": stamp(it.started_at),
            "open_for_hours": rounded(max(as_of - it.started_at, 0) / HOUR),
        }
        for it in records[:_OPEN_LISTED]
    ]
