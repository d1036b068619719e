"""The commands of a shift on call: orders, retry, rollouts, the hand-over and notes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason

from .. import documents
from ..engine import handover, orders, rollouts, survey, views
from ..engine.control import Control
from ..engine.controller import Overrides
from ..engine.reported_runs import store_with_reports
from ..executors.local import executor_of
from ..inventory.hosts import Inventory, load_validated_inventory
from ..model.incident import Incident
from ..model.order import Rollout, Turn
from ..model.signal import Runbook
from ..settings import Settings, load
from ..store.database import Store, StoreDown
from . import run
from .incidents import summary
from .terminal import Exit, Terminal, login_name, more, table, text

_SHOWN = 100
_HELD_AS_ORDERED = {(Runbook.QUARANTINE, Reason.QUARANTINED.value), (Runbook.RMA, Reason.CASE_FILED.value)}


def control_of(terminal: Terminal) -> Control:
    settings = load(terminal.config)
    store = Store.for_controls(settings)
    store.prepare()
    if store.is_new:
        terminal.warn(f"there was no database, so a new one was made ({store.place})", "note")
    return Control(store, settings, login_name())


def refresh(terminal: Terminal, store: Store, settings: Settings, inventory: Inventory) -> None:
    try:
        survey.take(store, settings, inventory, executor_of(settings))
    except StoreDown as error:
        terminal.warn(f"what the scheduler says now could not be stored: {error}", "note")


def order(terminal: Terminal, fields: dict[str, Any]) -> Exit:
    request, settings = documents.validate(orders.Request, fields), load(terminal.config)
    inventory = load_validated_inventory(settings)
    with run.in_foreground(terminal, settings, inventory, Overrides(by_command=True)) as controller:
        incident = controller.carry_out(lambda tx: orders.receive(tx, settings, inventory, request, login_name()))
    return _show(terminal, incident, is_ok=(request.runbook, incident.reason) in _HELD_AS_ORDERED)


def retry(terminal: Terminal, incident_id: int, comment: str) -> Exit:
    control = control_of(terminal)
    inventory = load_validated_inventory(control.settings)
    control.retry(incident_id, comment)
    with run.in_foreground(terminal, control.settings, inventory, Overrides(by_command=True)) as controller:
        (incident,) = controller.resume([incident_id])
    return _show(terminal, incident, is_ok=False)


def _show(terminal: Terminal, incident: Incident, *, is_ok: bool) -> Exit:
    terminal.emit({"incidents": [views.incident(incident)]}, summary(incident))
    return Exit.OK if is_ok else run.EXITS.get(incident.state, Exit.OK)


def start_rollout(terminal: Terminal, fields: dict[str, Any]) -> None:
    request, control = documents.validate(rollouts.Request, fields), control_of(terminal)
    with control.store.reading() as tx:
        is_served, served = tx.heartbeat.is_served(), tx.heartbeat.with_service_modes(control.settings.unattended())
    # The service carries it out, so its modes count.
    control = Control(control.store, served, control.actor)
    _show_rollout(terminal, rollouts.start(control, load_validated_inventory(served), request))
    if not is_served:
        terminal.warn("no service is running, and the rollout waits for one", "note")


def change_rollout(terminal: Terminal, number: int, change: Callable[[Control, int], Rollout]) -> None:
    _show_rollout(terminal, change(control_of(terminal), number))


def show_rollouts(terminal: Terminal, number: int | None) -> None:
    with Store.for_reading(load(terminal.config)).reading() as tx:
        if number is not None:
            return _show_rollout(terminal, tx.rollouts.get(number))
        found = tx.rollouts.latest(_SHOWN)
    shown = list(map(rollout_line, found)) or [text("No rollouts.")]
    return terminal.emit({"rollouts": list(map(views.rollout, found))}, *shown)


def _show_rollout(terminal: Terminal, rollout: Rollout) -> None:
    open_ = [it for it in rollout.nodes if it.turn is not Turn.CHANGED]
    open_.sort(key=lambda it: it.turn is Turn.PENDING)
    rows = [(it.node, it.turn, it.incident, it.message) for it in open_[:_SHOWN]]
    nodes: list[RenderableType] = (
        [table(("Node", "Turn", "Incident", "Why"), rows), *more(open_, _SHOWN)] if rows else []
    )
    terminal.emit({"rollouts": [views.rollout(rollout)]}, rollout_line(rollout), *nodes)


def rollout_line(it: Rollout) -> Text:
    counts = ", ".join(f"{len(it.at(turn))} {turn}" for turn in Turn if it.at(turn))
    return text(f"Rollout {it.id} of {it.change} is {it.state}: {counts}. {it.message}".strip())


def nodes_out(nodes: Sequence[views.NodeOutView]) -> list[RenderableType]:
    rows = [(it["node"], it["by"], it["since"], it["incident"], it["reason"]) for it in nodes[:_SHOWN]]
    listed: list[RenderableType] = [table(("Node", "By", "Since", "Incident", "Reason"), rows), *more(nodes, _SHOWN)]
    return [text(f"\nNodes out of service: {len(nodes)}", "bold"), *(listed if rows else [])]


def hand_over(terminal: Terminal, since: str, *, refreshes: bool) -> None:
    settings = load(terminal.config)
    store = store_with_reports(settings)
    start = handover.parse_since(since, store.clock())
    if refreshes:
        refresh(terminal, store, settings, load_validated_inventory(settings))
    with store.reading() as tx:
        view = handover.view(tx, start)
    sections: dict[str, list[Sequence[object]]] = {
        "Waiting": [(f"for {it['waits_for']}", it["what"], it["message"]) for it in view["waiting"]],
        "Notes": [(it["at"], it["actor"], it["node"], it["detail"]) for it in view["notes"]],
        "Incidents that have changed": [(it["id"], it["node"], it["state"], it["message"]) for it in view["incidents"]],
        "Decisions and changes": [
            (it["at"], it["actor"], it["action"], it["node"], it["detail"]) for it in view["actions"]
        ],
    }
    shown: list[RenderableType] = [text(f"Since {view['since']}" + ", the latest entries only" * view["is_shortened"])]
    for title, rows in sections.items():
        shown += [text(f"\n{title}", "bold"), table([""] * len(rows[0]), rows) if rows else text("Nothing.")]
    terminal.emit(view, *shown, *nodes_out(view["nodes_out"]))


def note(terminal: Terminal, words: str, node: str | None, incident: int | None) -> None:
    control = control_of(terminal)
    control.note(words, node and Inventory.load(control.settings).resolve(node), incident)
    terminal.emit({"note": words.strip()}, text("The note shows in the hand-over."))
