"""A replay's figures, as the JSON document that `replay` prints."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from ..engine.admission import FLEET
from .replay import Replayed
from .scopes import Incident, ScopeState, Trip

_FAULTS_NAMED = 3


def summarise(replayed: Replayed) -> dict[str, Any]:
    incidents = replayed.incidents
    return {
        "incidents": len(incidents),
        "at_once": sum(not it.waits for it in incidents),
        "waited": sum(bool(it.waits) for it in incidents),
        "still_waiting": sum(it.admitted_at is None for it in incidents),
        "waits": _waits(incidents),
        "trips": [_trip(trip) for trip in replayed.trips],
        "scopes": [_scope(scope) for scope in (replayed.fleet, *replayed.racks)],
    }


def _waits(incidents: Iterable[Incident]) -> list[dict[str, Any]]:
    """By the section of the settings that holds the limit, so all racks together."""
    by_gate = defaultdict(list)
    for incident in incidents:
        for (scope, gate), seconds in incident.waits.items():
            by_gate["fleet" if scope == FLEET else "rack", gate.value].append(seconds)
    return [{"limits": limits, "gate": gate, **_spread(waits)} for (limits, gate), waits in sorted(by_gate.items())]


def _spread(seconds: Sequence[float]) -> dict[str, float]:
    return {
        "incidents": len(seconds),
        "median_seconds": round(statistics.median(seconds), 1),
        "longest_seconds": round(max(seconds), 1),
        "total_seconds": round(sum(seconds), 1),
    }


def _trip(trip: Trip) -> dict[str, Any]:
    faults = Counter(filter(None, (it.records[0].fault for it in trip.incidents.values())))
    return {
        "at": datetime.fromtimestamp(trip.at, UTC).isoformat(timespec="seconds"),
        "scope": trip.scope.name,
        "nodes": len(trip.incidents),
        "cause": trip.cause,
        "went_ahead": trip.went_ahead,
        "faults": [{"fault": fault, "nodes": nodes} for fault, nodes in faults.most_common(_FAULTS_NAMED)],
    }


def _scope(state: ScopeState) -> dict[str, Any]:
    limits = asdict(state.scope)
    peaks = {"in_repair": state.peak_in_repair, "out_of_service": state.peak_out_of_service}
    return {"scope": limits.pop("name"), "nodes": limits.pop("nodes"), "limits": limits, "peaks": peaks}
