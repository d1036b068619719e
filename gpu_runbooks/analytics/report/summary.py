"""All of the figures, as the document that `report --json` prints."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from ...inventory.hosts import Inventory
from ...model.incident import State
from ...settings import Settings
from ..times import DAY, HOUR, stamp
from . import metrics, sources
from .metrics import Gaps, Loss, failures_of, losses_of, recurrence, rounded, share, spread
from .sources import Case, Gathered, Outcome, Stored, gather

_OPEN_LISTED = 100
_NOT_IMPORTED = "imported incidents do not say, and the runner has {} none"


@dataclass(frozen=True)
class Summary:
    document: dict[str, Any]
    incidents: Sequence[Case]
    # GPU-hours within the window.
    charged: Mapping[Case, float]


@sources.gc_paused()
def summarise(stored: Stored, settings: Settings, inventory: Inventory | None) -> Summary:
    site, gaps = settings.report, Gaps(settings.report)
    gathered = gather(stored, site, inventory)
    span, incidents = gathered.span, gathered.incidents
    racks = inventory.racks if inventory else {}
    for case in gathered.cases:
        case.rack = case.rack or racks.get(case.node)
    losses, failures = losses_of(gathered.cases, span), failures_of(gathered)
    charged: dict[Case, float] = defaultdict(float)
    for loss in losses:
        charged[loss.case] += loss.gpu_hours
    rate, reliability = _reliability(gathered, len(failures), losses, inventory, gaps)
    no_rate = gaps.reasons.get("reliability.failures_per_1000_node_days", "no node failed; set report.failure_rate")
    document = {
        "generated_at": stamp(int(gathered.now)),
        "window": {"since": stamp(span.start), "until": stamp(span.end), "days": rounded(span.days)},
        **_counts(gathered),
        "mttr_hours": spread((it.seconds for it in gathered.resolved), HOUR),
        **_handling(gathered, gaps),
        "recurrence": recurrence(failures, gathered, site.recurrence_window),
        "lost": _lost(gathered, losses, gaps),
        "reliability": reliability,
        "job": metrics.job_figures(site.failure_rate or rate, no_rate, gaps),
        "by_phase": metrics.by_phase(gathered.resolved),
        **_parts(gathered, charged, settings, inventory, gaps),
        "by_length": metrics.by_length(gathered.resolved),
        "by_period": metrics.by_period(gathered, losses),
        "oldest_open": _oldest_open(gathered),
        "settings": site.model_dump(),
    }
    _warn_of_the_future(gathered, gaps)
    if not gathered.resolved:
        gaps.explain("mttr_hours", otherwise="no incident is resolved")
    if document["recurrence"]["share"] is None:
        gaps.explain("recurrence.share", otherwise="no repair is older than report.recurrence_window")
    return Summary({**document, "missing": gaps.reasons, "warnings": gaps.warnings}, incidents, charged)


def _warn_of_the_future(gathered: Gathered, gaps: Gaps) -> None:
    """A day's grace, for local times that were read as UTC."""
    if gathered.span.end > gathered.now + DAY:
        gaps.warnings.append(
            f"An imported date is in the future, so rates and losses run to {stamp(gathered.span.end)[:10]}."
            " Give --until."
        )


def _counts(gathered: Gathered) -> dict[str, int]:
    outcomes = Counter(it.outcome for it in gathered.inside)
    return {
        "incidents": len(gathered.incidents),
        "imported": sum(it.id is None for it in gathered.incidents),
        "resolved": outcomes[Outcome.RESOLVED],
        "mitigated": sum(it.state == State.MITIGATED for it in gathered.resolved),
        "open": outcomes[Outcome.OPEN],
        "open_from_before": sum(
            it.outcome is Outcome.OPEN and it.started_at < gathered.span.start for it in gathered.cases
        ),
        "cancelled": outcomes[Outcome.CANCELLED],
        "observed": outcomes[Outcome.OBSERVED],
        "false_alarms": outcomes[Outcome.FALSE_ALARM],
        "joined": outcomes[Outcome.JOINED],
    }


def _handling(gathered: Gathered, gaps: Gaps) -> dict[str, Any]:
    """What only the runner's own incidents can tell."""
    resolved = [it for it in gathered.resolved if it.id is not None]
    alone = sum(not it.needed_a_person for it in resolved)
    signals = [it.signals for it in gathered.incidents if it.signals is not None]
    if not resolved:
        gaps.explain("by_phase", otherwise=_NOT_IMPORTED.format("resolved"))
        gaps.explain("no_person.share", otherwise=_NOT_IMPORTED.format("resolved"))
    if not signals:
        gaps.explain("signals_per_incident", otherwise=_NOT_IMPORTED.format("handled"))
    return {
        "no_person": {"resolved": alone, "of": len(resolved), "share": share(alone, len(resolved))},
        "signals_per_incident": {**spread(signals), "most": max(signals, default=None)},
    }


def _lost(gathered: Gathered, losses: Sequence[Loss], gaps: Gaps) -> dict[str, Any]:
    site, days = gaps.site, gathered.span.days
    total, blast = sum(it.gpu_hours for it in losses), sum(it.gpu_hours for it in losses if it.is_blast)
    cases = {*gathered.incidents, *(it.case for it in losses)}
    unknown = sum(it.jobs is None for it in cases)
    if is_blind := 0 < unknown == len(cases):
        gaps.reasons["lost.blast_gpu_hours"] = "imported incidents name no jobs; set report.blast_gpus"
    if not days:
        gaps.explain("lost.gpu_hours_per_day", otherwise="the window is empty")
    gaps.explain("lost.cost", "price")
    gaps.explain("lost.cost_per_day", "price", otherwise=gaps.reasons.get("lost.gpu_hours_per_day"))
    return {
        "gpu_hours": rounded(total),
        "gpu_hours_per_day": share(total, days),
        "node_gpu_hours": rounded(total - blast),
        "blast_gpu_hours": None if is_blind else rounded(blast),
        "incidents_without_blast_radius": unknown,
        "open_gpu_hours": rounded(sum(it.gpu_hours for it in losses if it.case.outcome is Outcome.OPEN)),
        "cost": None if site.price is None else round(total * site.price, 2),
        "cost_per_day": None if site.price is None or not days else round(total * site.price / days, 2),
        "currency": site.currency,
    }


def _reliability(
    gathered: Gathered, failures: int, losses: Sequence[Loss], inventory: Inventory | None, gaps: Gaps
) -> tuple[float | None, dict[str, Any]]:
    nodes = gaps.site.nodes or (len(inventory.nodes) if inventory else None)
    days_out = sum(it.end - it.start for it in losses if not it.is_blast) / DAY
    node_days = max(nodes * gathered.span.days - days_out, 0) if nodes else None
    rate = 1000 * failures / node_days if node_days and gathered.cases else None
    if rate is None:
        why = "there is no history of nodes in service" if nodes else "set report.nodes, or inventory"
        gaps.reasons["reliability.failures_per_1000_node_days"] = why
    named = len({it.node for it in gathered.incidents})
    if nodes and named > nodes:
        gaps.warnings.append(
            f"The incidents name {named:,} nodes, and the fleet has only {nodes:,}. Check report.nodes."
        )
    figures = {"nodes": nodes, "node_days": rounded(node_days), "failures": failures}
    return rate, {**figures, "failures_per_1000_node_days": rounded(rate)}


def _parts(
    gathered: Gathered, charged: Mapping[Case, float], settings: Settings, inventory: Inventory | None, gaps: Gaps
) -> dict[str, Any]:
    @cache
    def groups_of(node: str) -> Sequence[str | None]:
        groups = inventory.groups_of(node) - {"all", "ungrouped"} if inventory else set()
        return list(groups - {settings.group} or groups) or [None]

    shift_of, has_racks = metrics.shift_of(settings.report), any(it.rack for it in gathered.cases)
    shifts = {it["name"]: it for it in metrics.by_name(gathered, charged, lambda case: [shift_of(case)])}
    if not inventory:
        gaps.reasons["by_group"] = "set inventory"
    return {
        "by_fault": metrics.by_name(gathered, charged, lambda case: [case.fault]),
        "by_group": metrics.by_name(gathered, charged, lambda case: groups_of(case.node)) if inventory else [],
        "by_rack": metrics.by_name(gathered, charged, lambda case: [case.rack]) if has_racks else [],
        "by_hours": [shifts.get(name) or metrics.part(name, [], 0) for name in (metrics.OFFICE, metrics.AFTER)],
    }


def _oldest_open(gathered: Gathered) -> list[dict[str, Any]]:
    """Also those from before the window, since they still cost."""
    cases = [it for it in gathered.cases if it.outcome is Outcome.OPEN and it.started_at <= gathered.span.end]
    as_of = min(gathered.known_until, gathered.now)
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
        for it in cases[:_OPEN_LISTED]
    ]
