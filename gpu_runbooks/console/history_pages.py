"""A node's and a board's past, and the RMA cases."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse

from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.cases import Cabinet, Case, CaseError

from ..documents import storable
from ..engine.permission import Permission
from ..errors import BadInput
from ..history.records import Record
from ..intake.signal import Runbook
from ..service.context import Context
from ..service.reading_routes import Before
from ..service.requests import Shared
from ..site.inventory import Inventory
from ..store.books import Books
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
            **_cases(context, lambda case: case.node == name),
        )


@router.get("/boards/{serial:path}")
def board(context: Shared, visitor: SignedIn, serial: str, before: Before = None) -> Response:
    serial = storable(serial)
    with context.store.reading() as books:
        lines = books.lists.page(PAGE + 1, before, board=serial) if serial else []
    cases = _cases(context, lambda case: case.board.identity == serial)
    return render("board.html", visitor=visitor, now=books.now, serial=serial, lines=lines, size=PAGE, **cases)


@router.get("/rma")
def rma(context: Shared, visitor: SignedIn) -> Response:
    return render("cases.html", visitor=visitor, **_cases(context, lambda case: True))


@router.get("/rma/{key}")
def rma_case(context: Shared, visitor: SignedIn, key: str) -> Response:
    cabinet, case = _case(context, key)
    report, archive = cabinet.report_of(case), cabinet.archive_of(case)
    text = report.read_text(encoding="utf-8", errors="replace") if report.is_file() else ""
    size = archive.stat().st_size if archive.is_file() else None
    return render("case.html", visitor=visitor, key=key, case=case, report=text, archive_size=size)


@router.get("/rma/{key}/archive")
def rma_archive(context: Shared, _: SignedIn, key: str) -> Response:
    cabinet, case = _case(context, key)
    archive = cabinet.archive_of(case)
    if not archive.is_file():
        raise HTTPException(404, "The case's archive is gone.")
    return FileResponse(archive, media_type="application/gzip", filename=archive.name)


def _imported(books: Books, inventory: Inventory, name: str) -> list[Record]:
    """Under each spelling that `risk` and `report` take for this node."""
    nodes = set(inventory.nodes)

    def meant_by(given: str) -> str:
        with suppress(BadInput):
            return given if given in nodes else inventory.resolve(given)
        return given.lower()

    wanted = meant_by(name)
    spellings = (it for it in books.lists.imported_names() if meant_by(it) == wanted)
    return sorted(
        (it for given in spellings for it in books.imported.all(given).values()), key=lambda it: it.started_at
    )


def _all_cases(cabinet: Cabinet) -> dict[str, Case]:
    return {cabinet.folder_of(case).name: case for case in reversed(cabinet.all())}


def _cases(context: Context, is_wanted: Callable[[Case], bool]) -> dict[str, Any]:
    """A case that cannot be read does not hide the rest of a page."""
    try:
        found = _all_cases(Cabinet(context.settings.rma_dir))
    except CaseError as error:
        return {"cases": {}, "cases_error": str(error)}
    return {"cases": {key: case for key, case in found.items() if is_wanted(case)}, "cases_error": None}


def _case(context: Context, key: str) -> tuple[Cabinet, Case]:
    """The key is only compared, and never becomes a path."""
    cabinet = Cabinet(context.settings.rma_dir)
    if case := _all_cases(cabinet).get(key):
        return cabinet, case
    raise HTTPException(404, "There is no such case.")
