"""The status and audit commands."""

from __future__ import annotations

from rich.console import RenderableType

from .. import views
from ..engine.permission import load_checked
from ..settings import load
from ..store.database import Store
from ..telling import wording
from .terminal import Terminal, table, text


def status(terminal: Terminal) -> None:
    settings = load(terminal.config).unattended()
    inventory = load_checked(settings)
    with Store.for_reading(settings).reading() as books:
        served = books.presence.as_served(settings)
        document, pauses = views.status(books, served, inventory), books.pauses.active()
        breakers = books.breakers.open().values()
    rows = (
        (
            it["scope"],
            *(
                f"{usage['used']} of {usage['limit']}"
                for usage in (it["in_repair"], it["out_of_service"], it["breaker"])
            ),
            text(f"OPEN: {wording.names(it['tripped_by'])}", "bold red") if it["breaker_open"] else "closed",
        )
        for it in document["scopes"]
    )
    rules = f", unless one of {len(served.modes)} rules says otherwise" if served.modes else ""
    is_behind = (served.mode, served.modes) != (settings.mode, settings.modes)
    shown: list[RenderableType] = [
        text(f"The service's mode is {document['mode']}{rules}."),
        *[text("The settings file has other modes now. Restart the service for them to hold.", "red")] * is_behind,
        *(text(wording.pause(it), "yellow") for it in pauses),
        *(text(wording.breaker(it), "red") for it in breakers),
        table(("Scope", "In repair", "Out of service", "Just failed", "Breaker"), rows),
        *(text(f"Incident {it['id']} on {it['node']}: {it['message']}") for it in document["awaiting_approval"]),
    ]
    terminal.answer(document, *shown)


def audit(terminal: Terminal, incident: int | None, node: str | None, limit: int | None) -> None:
    with Store.for_reading(load(terminal.config)).reading() as books:
        entries = books.audit.latest(limit, incident, node)
    rows = ((f"{it.at:%F %T}", it.actor, it.incident, it.node, it.action, it.detail) for it in entries)
    shown = table(("UTC", "Who", "Incident", "Node", "Action", "Detail"), rows) if entries else text("No entries.")
    terminal.answer({"entries": list(map(views.entry, entries))}, shown)
