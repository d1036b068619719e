"""The commands about past incidents: import, replay and risk."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from datetime import datetime
from functools import partial
from typing import Any

from rich.console import RenderableType

from ..analytics import importer, imports, times
from ..analytics.replay import Fleet, Timing, replay, summarise
from ..analytics.report import layout
from ..analytics.risk import precursors
from ..analytics.risk.ranking import Ranking, Risk, rank
from ..engine.reported_runs import store_with_reports
from ..errors import BadInput
from ..inventory.hosts import Inventory
from ..model.incident import PastIncident
from ..settings import Settings, load
from ..store.database import Store
from .terminal import Terminal, duration, login_name, more, read_input, table, text

_TRIPS_SHOWN, _RACKS_SHOWN = 20, 5
_SIZE_SOURCES = {
    "option": "from --nodes",
    "inventory": "from the inventory",
    "file": "counted from the file; give --nodes if the fleet also has nodes that never failed",
}
_DEFAULT_TOP = 20


def inventory_if_any(terminal: Terminal, settings: Settings) -> Inventory | None:
    """Load the inventory if one is configured. A broken one only warns, because the history is useful without it."""
    try:
        return Inventory.load(settings) if settings.inventory or settings.ansible_config else None
    except BadInput as error:
        terminal.warn(f"continuing without the inventory: {error}", "warning")
        return None


def import_(terminal: Terminal, file: str | None, *, replaces: bool, undoes: bool) -> None:
    if file and not undoes:
        settings = load(terminal.config)
        sheet = read_input(file, "the history", partial(imports.Sheet.read, store_with_reports(settings)))
        result = imports.add(Store.of(settings), sheet, login_name(), replaces=replaces)
        terminal.emit({**result.counts, "ignored_columns": sheet.ignored_columns}, text(result.message))
    elif undoes and not (file or replaces):
        result = imports.undo(Store.for_reading(load(terminal.config)), login_name())
        terminal.emit(result.counts, text(result.message))
    else:
        raise BadInput("give a file, or --undo alone")


def replay_file(terminal: Terminal, file: str, nodes: int | None, repair_minutes: int, reset_after: int) -> None:
    settings, past = load(terminal.config), _read_history(file)
    inventory = inventory_if_any(terminal, settings)
    past = _by_inventory_name(past, inventory) if inventory else past
    named = len({it.node for it in past})
    size, source = (nodes, "option") if nodes else (len(inventory.nodes), "inventory") if inventory else (named, "file")
    if named > size:
        terminal.warn(f"the file names {named} nodes, and the fleet has only {size}; check --nodes", "warning")
    in_file = {it.node: it.rack for it in sorted(past, key=lambda it: it.started_at) if it.rack}
    racks = {**(inventory.racks if inventory else {}), **in_file}
    timing = Timing(repair=repair_minutes * 60, reset=reset_after * 60)
    figures = summarise(replay(past, Fleet(size, settings.fleet, racks, settings.rack), timing))
    document = {"nodes": size, "nodes_from": source, "assumed_seconds": asdict(timing), "rows": len(past), **figures}
    terminal.emit(document, *_overview(document), *_scopes(document), *_waits(document), *_trips(document))


def _read_history(file: str) -> list[PastIncident]:
    past = read_input(file, "the history", importer.read)
    if not past:
        raise BadInput("the history holds no incidents")
    return past


def _by_inventory_name(past: list[PastIncident], inventory: Inventory) -> list[PastIncident]:
    """A node that has left the inventory keeps the name that the file gives it."""
    names = {it.node: it.node for it in past}
    for given in names:
        with suppress(BadInput):
            names[given] = inventory.resolve(given)
    return [it if names[it.node] == it.node else replace(it, node=names[it.node]) for it in past]


def _overview(document: dict[str, Any]) -> Iterator[RenderableType]:
    inspection, repair, reset = (document["assumed_seconds"][name] for name in ("look", "repair", "reset"))
    yield text(
        "Incidents: {incidents}, from {rows} rows. {at_once} went ahead at once, {waited} waited.".format(**document),
        "bold",
    )
    if document["still_waiting"]:
        yield text(f"Still waiting at the end, behind incidents that are open: {document['still_waiting']}.", "yellow")
    yield text(f"Nodes: {document['nodes']}, {_SIZE_SOURCES[document['nodes_from']]}.")
    yield text(
        f"Assumed: {inspection} s to inspect, {repair // 60} min to repair, {reset // 60} min to reset a breaker.\n"
    )


def _scopes(document: dict[str, Any]) -> Iterator[RenderableType]:
    fleet, *racks = document["scopes"]
    fullest = sorted(racks, key=lambda it: it["peaks"]["out_of_service"] / it["limits"]["out_of_service"], reverse=True)
    rows = (
        (
            it["scope"],
            it["nodes"],
            *(f"{peak} of {it['limits'][budget]}" for budget, peak in it["peaks"].items()),
            f"{it['limits']['breaker']} within {duration(it['limits']['breaker_window'])}",
        )
        for it in (fleet, *fullest[:_RACKS_SHOWN])
    )
    yield table(("Scope", "Nodes", "Peak in repair", "Peak out of service", "Breaker"), rows)
    yield from more(racks, _RACKS_SHOWN)


def _waits(document: dict[str, Any]) -> Iterator[RenderableType]:
    if waits := document["waits"]:
        rows = (
            (it["limits"], it["gate"], it["incidents"], duration(it["median_seconds"]), duration(it["longest_seconds"]))
            for it in waits
        )
        yield text("\nWaits", "bold")
        yield table(("Limits", "Blocked by", "Incidents", "Median", "Longest"), rows)


def _trips(document: dict[str, Any]) -> Iterator[RenderableType]:
    trips = document["trips"]
    yield text(f"\nBreaker trips: {len(trips)}", "bold")
    if trips:
        rows = (
            (
                layout.moment(it["at"]),
                it["scope"],
                it["nodes"],
                it["went_ahead"],
                ", ".join(f"{fault['fault'][:60]} x{fault['nodes']}" for fault in it["faults"]) or None,
            )
            for it in trips[:_TRIPS_SHOWN]
        )
        yield table(("When (UTC)", "Scope", "Nodes", "Went ahead", "Commonest faults"), rows)
        yield from more(trips, _TRIPS_SHOWN)


@dataclass(frozen=True)
class Selection:
    """The options of `risk` that choose which nodes to print."""

    top: int | None
    group: str | None
    lemons: bool
    names: bool

    def check(self, inventory: Inventory | None) -> None:
        if inventory is None and (self.names or self.group is not None):
            raise BadInput(f"{'--names' if self.names else '--group'} needs `inventory` in the settings")
        if inventory and self.group is not None and self.group not in inventory.groups:
            raise BadInput(f"--group: the inventory has no group {self.group[:80]!r}")

    def includes(self, risk: Risk, inventory: Inventory | None) -> bool:
        if self.group and not (inventory and self.group in inventory.groups_of(risk.node)):
            return False
        is_usable = risk.in_inventory and not risk.down
        return bool((risk.lemon or not self.lemons) and (is_usable or not self.names))


def show_risk(terminal: Terminal, when: str | None, selection: Selection) -> None:
    settings = load(terminal.config)
    store = store_with_reports(settings)
    at = store.clock() if when is None else _parse_time(when)
    inventory = inventory_if_any(terminal, settings)
    selection.check(inventory)
    trends, problem = (
        precursors.from_prometheus(settings.prometheus, inventory, at) if settings.prometheus else ([], None)
    )
    with store.reading() as tx:
        ranking = rank(tx, settings, inventory, at, trends)
    warnings = [*([f"Prometheus trends are missing from the scores: {problem}"] if problem else []), *ranking.warnings]
    for warning in warnings:
        terminal.warn(warning, "warning")
    chosen = [it for it in ranking.nodes if selection.includes(it, inventory)]
    if inventory and selection.names and not terminal.as_json:
        _print_names(chosen[: selection.top or _DEFAULT_TOP], inventory)
        return
    expected = sum(it.score for it in chosen)
    document = {
        "at": at.isoformat(),
        "failures": ranking.failures,
        "expected_failing_nodes": round(expected, 2),
        "warnings": warnings,
        "nodes": [_risk_entry(it) for it in chosen[: selection.top]],
    }
    terminal.emit(document, *_risk_table(ranking, chosen, expected, selection.top or _DEFAULT_TOP))


def _parse_time(when: str) -> datetime:
    try:
        return times.parse_time(when.strip(), None)
    except ValueError as error:
        raise BadInput(f"--at {when[:40]!r} {error}") from None


def _print_names(chosen: Sequence[Risk], inventory: Inventory) -> None:
    if not chosen:
        raise BadInput("no node matches; --names fails because Ansible treats an empty --limit as all nodes")
    # resolve refuses a name that Ansible would match to more than one host.
    print(*[inventory.resolve(it.node) for it in chosen], sep="\n")


def _risk_entry(risk: Risk) -> dict[str, object]:
    values = ((field.name, getattr(risk, field.name)) for field in fields(risk))
    return {name: round(value, 6) if isinstance(value, float) else value for name, value in values}


def _risk_table(ranking: Ranking, chosen: Sequence[Risk], expected: float, shown: int) -> Iterator[RenderableType]:
    if not chosen:
        yield text("No node matches." if ranking.nodes else "No node is known.")
        return
    yield text(f"The chance of a new failure in the week from {ranking.at:%F %R} UTC\n", "bold")
    rows = (
        (text(it.node, "yellow" if it.lemon else ""), f"{it.score:6.1%}", "\n".join(it.reasons))
        for it in chosen[:shown]
    )
    yield table(("Node", "Chance", "Why"), rows)
    yield from more(chosen, shown)
    yield text(f"\nNodes: {len(chosen)}. Expected to fail: {expected:.1f}. Failures on record: {ranking.failures}.")
    if any(it.trends for it in chosen[:shown]):
        yield text("Each kind of trend adds about 5 points to a chance. That weight has not been measured.", "dim")
