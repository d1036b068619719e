"""The search box: a node, a job, an incident, a GPU's serial or UUID, or a vendor's number."""

from __future__ import annotations

from contextlib import suppress

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_report import JOB_ID
from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.cases import CaseStore

from ..documents import storable
from ..errors import BadInput
from ..service.auth import Shared
from ..service.context import Context
from ..store.database import Transaction
from ..store.incidents import NoSuchIncident
from .auth import SignedIn
from .fleet_pages import QueryText
from .rendering import link, render

_MAX_ID_DIGITS, _SHORTEST_PART = 9, 4
router = APIRouter()


@router.get("/search")
def search(context: Shared, session: SignedIn, q: QueryText = "") -> Response:
    query = storable(q).strip()
    with context.store.reading() as tx:
        page = _named(context, tx, query)
        found = {} if page or len(query) < _SHORTEST_PART else _containing(context, tx, query.lower())
    if len(found) > 1:
        return render("search.html", session=session, query=query, found=found)
    return RedirectResponse(page or next(iter(found), None) or _not_found(query), 303)


def _named(context: Context, tx: Transaction, query: str) -> str | None:
    with suppress(BadInput):
        return link("nodes", context.inventory.resolve(query))
    if JOB_ID.fullmatch(query) and (investigation := tx.investigations.latest_of(query)):
        return link("jobs", investigation.id)
    if query and tx.lists.page(1, board=query):
        return link("boards", query)
    if query and tx.lists.page(1, node=query):
        return link("nodes", query)
    if name := next((it for it in tx.lists.imported_names() if it.lower() == query.lower()), None):
        return link("nodes", name)
    number = query.removeprefix("#")
    with suppress(NoSuchIncident):
        if number.isdecimal() and len(number) <= _MAX_ID_DIGITS:
            return link("incidents", tx.incidents.get(int(number)).id)
    return None


def _containing(context: Context, tx: Transaction, part: str) -> dict[str, str]:
    """The pages that fit, each with its title."""
    found, case_store = {}, CaseStore(context.settings.rma_dir)
    for node, gpu in reversed(tx.attempts.find_gpus(part)):
        found[link("boards", gpu.serial or gpu.uuid)] = f"Board {gpu.serial or gpu.uuid}, last seen in {node}"
    for case in case_store.readable()[0]:
        if part in case.vendor_number.lower():
            found[link("rma", case_store.folder_of(case).name)] = f"RMA case {case.vendor_number}, of {case.node}"
        elif part in f"{case.board.serial} {case.board.uuid}".lower() and not case.board.device:
            found.setdefault(link("boards", case.board.identity), f"Board {case.board.identity}, of {case.node}")
    return found


def _not_found(query: str) -> str:
    """The page that says so for this kind of name."""
    number = query.removeprefix("#")
    if number.isdecimal():
        return link("incidents" if len(number) <= _MAX_ID_DIGITS else "boards", number)
    return link("boards", query) if query.upper().startswith("GPU-") and len(query) > 30 else link("nodes", name=query)
