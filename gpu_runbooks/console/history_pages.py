"""A node's and a board's past."""

from __future__ import annotations

from fastapi import APIRouter, HTTPException, Response

from ..documents import storable
from ..engine.permission import Permission
from ..history.names import Names
from ..history.records import Record
from ..intake.signal import Runbook
from ..service.reading_routes import Before
from ..service.requests import Shared
from ..site.inventory import Inventory
from ..store.books import Books
from .case_pages import cases_shown
from .floor import Floor
from .incident_pages import PAGE
from .rendering import render
from .visitors import SignedIn

router = APIRouter()


@router.get("/nodes/{name:path}")
def node(context: Shared, visitor: SignedIn, name: str, before: Before = None) -> Response:
    name, inventory = storable(name), context.inventory
    with context.store.reading() as books:
        lines = books.lists.page(PAGE + 1, before, node=name) if name else []
        imported = _imported(books, inventory, name)
        is_known = name in inventory.nodes
        if not (is_known or lines or imported):
            raise HTTPException(404, f"There is no node {name[:80]}.")
        groups = inventory.groups_of(name) if is_known else set()
        scopes = {"fleet", f"node {name}", *(f"group {group}" for group in groups)}
        return render(
            "node.html",
            visitor=visitor,
            now=books.now,
            name=name,
            is_known=is_known,
            floor=Floor(inventory, books.lists.unresolved()),
            groups=sorted(groups - {"all"}),
            mode=is_known and Permission(context.settings, inventory).mode(name, Runbook.GPU_RESET),
            pauses=[it for it in books.pauses.active() if it.scope in scopes],
            lines=lines,
            size=PAGE,
            imported=imported[::-1],
            snapshot=books.attempts.latest_snapshot(name),
            **cases_shown(context, lambda case: case.node == name),
        )


@router.get("/boards/{serial:path}")
def board(context: Shared, visitor: SignedIn, serial: str, before: Before = None) -> Response:
    serial = storable(serial)
    with context.store.reading() as books:
        lines = books.lists.page(PAGE + 1, before, board=serial) if serial else []
    cases = cases_shown(context, lambda case: case.board.identity == serial)
    return render("board.html", visitor=visitor, now=books.now, serial=serial, lines=lines, size=PAGE, **cases)


def _imported(books: Books, inventory: Inventory, name: str) -> list[Record]:
    """Under each spelling that `risk` and `report` take for this node."""
    names = Names(inventory)
    spellings = (it for it in books.lists.imported_names() if names[it] == names[name])
    return sorted(
        (it for given in spellings for it in books.imported.all(given).values()), key=lambda it: it.started_at
    )
