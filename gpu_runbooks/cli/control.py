"""The fleet control commands: status, audit, approve, reject, cancel, pause, resume, breaker reset, database."""

from __future__ import annotations

from functools import partial

from rich.console import RenderableType

from ..engine import messages, views
from ..engine.budgets import FLEET
from ..engine.control import parse_until, scope_of
from ..engine.controller import Overrides
from ..engine.reported_runs import store_with_reports
from ..inventory.hosts import Inventory, load_validated_inventory
from ..model.approval import ApprovalStatus
from ..model.incident import Incident
from ..settings import Mode, Settings, load
from ..store.controls import Pause
from ..store.database import Store, Transaction
from . import incidents, on_call, run
from .on_call import control_of, refresh
from .terminal import Terminal, login_name, table, text


def status(terminal: Terminal, *, refreshes: bool) -> None:
    for_run = load(terminal.config)
    settings, inventory, store = for_run.unattended(), load_validated_inventory(for_run), store_with_reports(for_run)
    if refreshes:
        refresh(terminal, store, settings, inventory)
    with store.reading() as tx:
        served, is_served = tx.heartbeat.with_service_modes(settings), tx.heartbeat.is_served()
        document, pauses = views.status(tx, served, inventory), tx.pauses.active()
        breakers, unfinished = tx.breakers.open().values(), tx.rollouts.unfinished()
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
    is_stale = (served.mode, served.modes) != (settings.mode, settings.modes)
    shown: list[RenderableType] = [
        text(f"The service's mode is {_mode(served)}." + " It is not running." * (not is_served)),
        text(f"The mode of `run` and of orders given here is {_mode(for_run)}."),
        *[text("The service has not taken the settings file's modes. Its log says why.", "red")] * is_stale,
        *(text(messages.pause(it), "yellow") for it in pauses),
        *(text(messages.breaker(it), "red") for it in breakers),
        table(("Scope", "In repair", "Out of service, by us", "Recently failed", "Breaker"), rows),
        *on_call.nodes_out(document["nodes_out"]),
        *[text(f"The scheduler has not answered: {document['survey_error']}", "red")] * bool(document["survey_error"]),
        *map(on_call.rollout_line, unfinished),
        *(text(f"Incident {it['id']} on {it['node']}: {it['message']}") for it in document["awaiting_approval"]),
    ]
    terminal.emit({**document, "run_mode": for_run.mode, "service_is_running": is_served}, *shown)


def _mode(settings: Settings) -> str:
    meanings = {
        Mode.OBSERVE: "it changes nothing",
        Mode.APPROVE: "every repair waits for approval",
        Mode.AUTO: f"it repairs, and asks only before {', '.join(settings.needs_approval) or 'nothing'}",
    }
    rules = ", except where a rule in `modes` sets another mode" if settings.modes else ""
    return f"{settings.mode}: {meanings[settings.mode]}{rules}"


def audit(terminal: Terminal, incident: int | None, node: str | None, limit: int | None) -> None:
    with store_with_reports(load(terminal.config)).reading() as tx:
        entries = tx.audit.latest(limit, incident, node)
    rows = ((f"{it.at:%F %T}", it.actor, it.incident, it.node, it.action, it.detail) for it in entries)
    shown = table(("UTC", "Who", "Incident", "Node", "Action", "Detail"), rows) if entries else text("No entries.")
    terminal.emit({"entries": list(map(views.entry, entries))}, shown)


def decide(terminal: Terminal, incident_id: int, request: int | None, comment: str, *, grants: bool) -> None:
    status = ApprovalStatus.GRANTED if grants else ApprovalStatus.REJECTED
    control = control_of(terminal)
    incident = control.answer(incident_id, status, comment, request)
    _print_incident(terminal, incident)
    with control.store.reading() as tx:
        is_served = tx.heartbeat.is_served()
    if incident.on_hold_at and not is_served and control.settings.inventory:
        inventory = load_validated_inventory(control.settings)
        with run.in_foreground(terminal, control.settings, inventory, Overrides(by_command=True)) as controller:
            controller.run_on_hold(incident_id)


def cancel(terminal: Terminal, incident_id: int, request: int | None, comment: str) -> None:
    _print_incident(terminal, control_of(terminal).cancel(incident_id, comment, request))


def move_database(terminal: Terminal) -> None:
    rows = Store.move_to_postgresql(load(terminal.config))
    said = f"Moved {rows:,} rows to PostgreSQL. SQLite's file is kept as moved-TIME.db. Start the service again."
    terminal.emit({"rows": rows}, text(said))


def pause(terminal: Terminal, group: str | None, node: str | None, until: str | None, comment: str) -> None:
    control = control_of(terminal)
    end = None if until is None else parse_until(until, control.store.clock())
    _print_pauses(
        terminal, control.pause(scope_of(partial(Inventory.load, control.settings), group, node), end, comment)
    )


def resume(terminal: Terminal, group: str | None, node: str | None, pause_id: int | None, comment: str) -> None:
    control = control_of(terminal)
    remaining = control.resume(partial(Inventory.load, control.settings), group, node, comment, pause_id)
    _print_pauses(terminal, remaining, "Still in force: ")


def reset_breakers(terminal: Terminal, rack: str | None, trips: list[int], comment: str) -> None:
    scopes = control_of(terminal).reset_breakers(rack, comment, trips)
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


def _print_incident(terminal: Terminal, incident: Incident) -> None:
    terminal.emit({"incidents": [views.incident(incident)]}, incidents.summary(incident))


def _print_pauses(terminal: Terminal, pauses: list[Pause], prefix: str = "") -> None:
    shown = [text(prefix + messages.pause(it)) for it in pauses] or [text("Nothing is paused.")]
    terminal.emit({"pauses": list(map(views.pause, pauses))}, *shown)
