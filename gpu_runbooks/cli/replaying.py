"""The replay command."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from rich.console import RenderableType

from ..errors import BadInput
from ..history import records
from ..history.records import Record
from ..history.replay import Fleet, Timing, replay
from ..history.summary import summarise
from ..settings import load
from ..site.inventory import Inventory
from .hindsight import inventory_if_any
from .terminal import Terminal, duration, more, read_input, table, text

_TRIPS_SHOWN, _RACKS_SHOWN = 20, 5
_SIZE_SOURCES = {
    "option": "as --nodes says",
    "inventory": "as in the inventory",
    "file": "as the file names so many; give --nodes if others never failed",
}


def replay_file(terminal: Terminal, file: str, nodes: int | None, repair_minutes: int, reset_after: int) -> None:
    settings, past = load(terminal.config), _read(file)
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
    terminal.answer(document, *_overview(document), *_scopes(document), *_waits(document), *_trips(document))


def _read(file: str) -> list[Record]:
    past = read_input(file, "the history", records.read)
    if not past:
        raise BadInput("the history holds no incidents")
    return past


def _by_inventory_name(past: list[Record], inventory: Inventory) -> list[Record]:
    """A node that has left the inventory keeps the name that the file gives it."""
    names = {it.node: it.node for it in past}
    for given in names:
        with suppress(BadInput):
            names[given] = inventory.resolve(given)
    return [it if names[it.node] == it.node else replace(it, node=names[it.node]) for it in past]


def _overview(document: dict[str, Any]) -> Iterator[RenderableType]:
    look, repair, reset = (document["assumed_seconds"][name] for name in ("look", "repair", "reset"))
    yield text(
        "Incidents: {incidents}, from {rows} rows. {at_once} went ahead at once, {waited} waited.".format(**document),
        "bold",
    )
    if document["still_waiting"]:
        yield text(f"Still waiting at the end, behind incidents that are open: {document['still_waiting']}.", "yellow")
    yield text(f"Nodes: {document['nodes']}, {_SIZE_SOURCES[document['nodes_from']]}.")
    yield text(f"Assumed: {look} s a look, {repair // 60} min a repair, {reset // 60} min until a breaker is reset.\n")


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
        yield table(("Limits", "Gate", "Incidents", "Median", "Longest"), rows)


def _trips(document: dict[str, Any]) -> Iterator[RenderableType]:
    trips = document["trips"]
    yield text(f"\nBreaker trips: {len(trips)}", "bold")
    if trips:
        rows = (
            (
                it["at"][:16].replace("T", " "),
                it["scope"],
                it["nodes"],
                it["went_ahead"],
                ", ".join(f"{fault['fault'][:60]} x{fault['nodes']}" for fault in it["faults"]) or None,
            )
            for it in trips[:_TRIPS_SHOWN]
        )
        yield table(("When (UTC)", "Scope", "Nodes", "Went ahead", "Commonest faults"), rows)
        yield from more(trips, _TRIPS_SHOWN)
