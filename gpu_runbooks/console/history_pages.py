"""The pages that show a node's history, a board's history and the RMA cases."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse

from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.cases import Case, CaseError, CaseStore

from ..documents import storable
from ..engine.approvals import ModePolicy
from ..inventory.hosts import Inventory, Names
from ..model.incident import PastIncident
from ..model.signal import Runbook
from ..service.auth import Shared
from ..service.context import Context
from ..service.routes import Before
from ..store.database import Transaction
from .auth import SignedIn
from .fleet_pages import FleetStatus
from .incident_pages import PAGE_SIZE
from .rendering import render

router = APIRouter()


@router.get("/nodes/{name:path}")
def node(context: Shared, session: SignedIn, name: str, before: Before = None) -> Response:
    name, inventory = storable(name), context.inventory
    with context.store.reading() as tx:
        lines = tx.lists.page(PAGE_SIZE + 1, before, node=name) if name else []
        imported = _imported(tx, inventory, name)
        is_known = name in inventory.nodes
        if not (is_known or lines or imported):
            raise HTTPException(404, f"There is no node {name[:80]}.")
        groups = inventory.groups_of(name) if is_known else set()
        scopes = {"fleet", f"node {name}", *(f"group {group}" for group in groups)}
        return render(
            "node.html",
            session=session,
            now=tx.now,
            name=name,
            is_known=is_known,
            fleet=FleetStatus(inventory, tx.lists.unresolved()),
            groups=sorted(groups - {"all"}),
            mode=is_known and ModePolicy(context.settings, inventory).mode(name, Runbook.GPU_RESET),
            pauses=[it for it in tx.pauses.active() if it.scope in scopes],
            lines=lines,
            size=PAGE_SIZE,
            imported=imported[::-1],
            snapshot=tx.attempts.latest_snapshot(name),
            **_case_table(context, lambda case: case.node == name),
        )


@router.get("/boards/{serial:path}")
def board(context: Shared, session: SignedIn, serial: str, before: Before = None) -> Response:
    serial = storable(serial)
    with context.store.reading() as tx:
        lines = tx.lists.page(PAGE_SIZE + 1, before, board=serial) if serial else []
    cases = _case_table(context, lambda case: case.board.identity == serial)
    return render("board.html", session=session, now=tx.now, serial=serial, lines=lines, size=PAGE_SIZE, **cases)


def _imported(tx: Transaction, inventory: Inventory, name: str) -> list[PastIncident]:
    """Return the node's imported incidents, under every spelling of its name that `risk` and `report` accept."""
    names = Names(inventory)
    spellings = (it for it in tx.lists.imported_names() if names[it] == names[name])
    return sorted((it for given in spellings for it in tx.imported.all(given).values()), key=lambda it: it.started_at)


@router.get("/rma")
def rma(context: Shared, session: SignedIn) -> Response:
    return render("cases.html", session=session, **_case_table(context, lambda case: True))


@router.get("/rma/{key}")
def rma_case(context: Shared, session: SignedIn, key: str) -> Response:
    case_store, case = _case(context, key)
    report, archive = case_store.report_of(case), case_store.archive_of(case)
    text = report.read_text(encoding="utf-8", errors="replace") if report.is_file() else ""
    size = archive.stat().st_size if archive.is_file() else None
    return render("case.html", session=session, key=key, case=case, report=text, archive_size=size)


@router.get("/rma/{key}/archive")
def rma_archive(context: Shared, _: SignedIn, key: str) -> Response:
    case_store, case = _case(context, key)
    archive = case_store.archive_of(case)
    if not archive.is_file():
        raise HTTPException(404, "The case's archive is gone.")
    return FileResponse(archive, media_type="application/gzip", filename=archive.name)


def _all_cases(case_store: CaseStore) -> dict[str, Case]:
    return {case_store.folder_of(case).name: case for case in reversed(case_store.all())}


def _case_table(context: Context, is_wanted: Callable[[Case], bool]) -> dict[str, Any]:
    """Return the template values for a table of RMA cases. An unreadable case shows as an error on the page."""
    try:
        found = _all_cases(CaseStore(context.settings.rma_dir))
    except CaseError as error:
        return {"cases": {}, "cases_error": str(error)}
    return {"cases": {key: case for key, case in found.items() if is_wanted(case)}, "cases_error": None}


def _case(context: Context, key: str) -> tuple[CaseStore, Case]:
    """Find a case by comparing keys. The key comes from the URL, so it must never be used as a path."""
    case_store = CaseStore(context.settings.rma_dir)
    if case := _all_cases(case_store).get(key):
        return case_store, case
    raise HTTPException(404, "There is no such case.")
