"""The approve, reject, cancel, pause, resume and breaker commands."""

from __future__ import annotations

from functools import partial

from .. import views
from ..engine import deadline
from ..engine.admission import FLEET
from ..engine.approval import Answer
from ..engine.control import Control, scope_of
from ..engine.incident import Incident
from ..settings import load
from ..site.inventory import Inventory
from ..store.books import Books
from ..store.controls import Pause
from ..store.database import Store
from ..telling import wording
from . import accounts
from .terminal import Terminal, login_name, text


def answer(terminal: Terminal, incident_id: int, request: int | None, comment: str, *, grants: bool) -> None:
    status = Answer.GRANTED if grants else Answer.REJECTED
    _tell(terminal, _control(terminal).answer(incident_id, status, comment, request))


def cancel(terminal: Terminal, incident_id: int, request: int | None, comment: str) -> None:
    _tell(terminal, _control(terminal).cancel(incident_id, comment, request))


def pause(terminal: Terminal, group: str | None, node: str | None, until: str | None, comment: str) -> None:
    control = _control(terminal)
    end = None if until is None else deadline.parse(until, control.store.clock())
    _list(terminal, control.pause(scope_of(partial(Inventory.load, control.settings), group, node), end, comment))


def resume(terminal: Terminal, group: str | None, node: str | None, pause_id: int | None, comment: str) -> None:
    control = _control(terminal)
    left = control.resume(partial(Inventory.load, control.settings), group, node, comment, pause_id)
    _list(terminal, left, "Still in force: ")


def reset_breakers(terminal: Terminal, rack: str | None, trips: list[int], comment: str) -> None:
    scopes = _control(terminal).reset_breakers(rack, comment, trips)
    said = f"Reset: {', '.join(scopes)}. The nodes that waited are looked at afresh." if scopes else "None is open."
    terminal.answer({"reset": scopes}, text(said))


def new_database(terminal: Terminal, comment: str) -> None:
    def pause_the_fleet(books: Books) -> None:
        books.audit.record("database_created", comment, actor=login_name())
        pause = books.pauses.add(FLEET, login_name(), None, "the database is new, and has none of the earlier pauses")
        books.audit.record("paused", wording.pause(pause), actor=login_name())

    store = Store.in_place_of_the_lost(load(terminal.config), pause_the_fleet)
    with store.reading() as books:
        pauses = books.pauses.active()
    advice = "Pause again what was paused, restart the service, and then run `gpu-runbooks resume`."
    terminal.answer({"pauses": list(map(views.pause, pauses))}, text(f"The new database's fleet is paused. {advice}"))


def _control(terminal: Terminal) -> Control:
    settings = load(terminal.config)
    store = Store.for_controls(settings)
    store.prepare()
    if store.is_new:
        terminal.warn(f"there was no database, so a new one was made ({store.place})", "note")
    return Control(store, settings, login_name())


def _tell(terminal: Terminal, incident: Incident) -> None:
    terminal.answer({"incidents": [views.incident(incident)]}, accounts.short(incident))


def _list(terminal: Terminal, pauses: list[Pause], lead: str = "") -> None:
    shown = [text(lead + wording.pause(it)) for it in pauses] or [text("Nothing is paused.")]
    terminal.answer({"pauses": list(map(views.pause, pauses))}, *shown)
