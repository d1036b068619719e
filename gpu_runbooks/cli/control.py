"""The fleet control commands: status, audit, approve, reject, cancel, pause, resume, breaker reset, database new."""

from __future__ import annotations

from functools import partial

from rich.console import RenderableType

from ..engine import messages, views
from ..engine.budgets import FLEET
from ..engine.control import Control, parse_until, scope_of
from ..inventory.hosts import Inventory, load_validated_inventory
from ..model.approval import ApprovalStatus
from ..model.incident import Incident
from ..settings import load
from ..store.controls import Pause
from ..store.database import Store, Transaction
from . import incidents
from .terminal import Terminal, login_name, table, text


def status(terminal: Terminal) -> None:
    settings = load(terminal.config).unattended()
    inventory = load_validated_inventory(settings)
    with Store.for_reading(settings).reading() as tx:
        served = tx.heartbeat.with_service_modes(settings)
        document, pauses = views.status(tx, served, inventory), tx.pauses.active()
        breakers = tx.breakers.open().values()
    rows = (
        (
            it["scope"],
            *(
                f"{usage['used']} of {usage['limit']}"
                for usage in (it["in_repair"], it["out_of_service"], it["breaker"])
            ),
            text(f"OPEN: {messages.names(it['tripped_by'])}", "bold red") if it["breaker_open"] else "closed",
        )
        for it in document["scopes"]
    )
    rules = f", unless one of {len(served.modes)} mode rules overrides it" if served.modes else ""
    is_stale = (served.mode, served.modes) != (settings.mode, settings.modes)
    shown: list[RenderableType] = [
        text(f"The service's mode is {document['mode']}{rules}."),
        *[text("The modes in the settings file have changed. Restart the service to apply them.", "red")] * is_stale,
        *(text(messages.pause(it), "yellow") for it in pauses),
        *(text(messages.breaker(it), "red") for it in breakers),
        table(("Scope", "In repair", "Out of service", "Recently failed", "Breaker"), rows),
        *(text(f"Incident {it['id']} on {it['node']}: {it['message']}") for it in document["awaiting_approval"]),
    ]
    terminal.emit(document, *shown)


def audit(terminal: Terminal, incident: int | None, node: str | None, limit: int | None) -> None:
    with Store.for_reading(load(terminal.config)).reading() as tx:
        entries = tx.audit.latest(limit, incident, node)
    rows = ((f"{it.at:%F %T}", it.actor, it.incident, it.node, it.action, it.detail) for it in entries)
    shown = table(("UTC", "Who", "Incident", "Node", "Action", "Detail"), rows) if entries else text("No entries.")
    terminal.emit({"entries": list(map(views.entry, entries))}, shown)


def decide(terminal: Terminal, incident_id: int, request: int | None, comment: str, *, grants: bool) -> None:
    status = ApprovalStatus.GRANTED if grants else ApprovalStatus.REJECTED
    _print_incident(terminal, _control(terminal).answer(incident_id, status, comment, request))


def cancel(terminal: Terminal, incident_id: int, request: int | None, comment: str) -> None:
    _print_incident(terminal, _control(terminal).cancel(incident_id, comment, request))


def pause(terminal: Terminal, group: str | None, node: str | None, until: str | None, comment: str) -> None:
    control = _control(terminal)
    end = None if until is None else parse_until(until, control.store.clock())
    _print_pauses(
        terminal, control.pause(scope_of(partial(Inventory.load, control.settings), group, node), end, comment)
    )


def resume(terminal: Terminal, group: str | None, node: str | None, pause_id: int | None, comment: str) -> None:
    control = _control(terminal)
    remaining = control.resume(partial(Inventory.load, control.settings), group, node, comment, pause_id)
    _print_pauses(terminal, remaining, "Still in force: ")


def reset_breakers(terminal: Terminal, rack: str | None, trips: list[int], comment: str) -> None:
    scopes = _control(terminal).reset_breakers(rack, comment, trips)
    message = f"Reset: {', '.join(scopes)}. Waiting nodes are inspected again." if scopes else "No breaker is open."
    terminal.emit({"reset": scopes}, text(message))


def new_database(terminal: Terminal, comment: str) -> None:
    def pause_the_fleet(tx: Transaction) -> None:
        tx.audit.record("database_created", comment, actor=login_name())
        pause = tx.pauses.add(FLEET, login_name(), None, "the database is new, and has none of the earlier pauses")
        tx.audit.record("paused", messages.pause(pause), actor=login_name())

    store = Store.replace_lost(load(terminal.config), pause_the_fleet)
    with store.reading() as tx:
        pauses = tx.pauses.active()
    advice = "Recreate any earlier pauses, restart the service, and then run `gpu-runbooks resume`."
    terminal.emit(
        {"pauses": list(map(views.pause, pauses))}, text(f"Created a database and paused the fleet. {advice}")
    )


def _control(terminal: Terminal) -> Control:
    settings = load(terminal.config)
    store = Store.for_controls(settings)
    store.prepare()
    if store.is_new:
        terminal.warn(f"there was no database, so a new one was made ({store.place})", "note")
    return Control(store, settings, login_name())


def _print_incident(terminal: Terminal, incident: Incident) -> None:
    terminal.emit({"incidents": [views.incident(incident)]}, incidents.summary(incident))


def _print_pauses(terminal: Terminal, pauses: list[Pause], prefix: str = "") -> None:
    shown = [text(prefix + messages.pause(it)) for it in pauses] or [text("Nothing is paused.")]
    terminal.emit({"pauses": list(map(views.pause, pauses))}, *shown)
