"""The fleet's pages: the overview, and the nodes, boards and RMA cases with their histories."""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import FileResponse

from ansible_collections.gpu.runbooks.plugins.module_utils.components import registry
from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.cases import Case, CaseStore

from ..analytics.risk import ranking
from ..documents import storable
from ..engine import orders, views
from ..engine.admission import FleetUsage
from ..engine.approvals import ModePolicy
from ..inventory.hosts import Inventory, Names
from ..model.incident import PastIncident
from ..model.signal import Runbook
from ..service.auth import Shared
from ..service.context import Context
from ..service.routes import Before
from ..store.database import Transaction
from .auth import SignedIn
from .incident_pages import PAGE_SIZE
from .rendering import NODE_STATUSES, Status, render, status_of_node

NO_RACK = "no rack"
_CELLS_PER_RACK = 144
_RACKS, _NODES, _UNRESOLVED, _LATEST = 48, 200, 30, 10
_NOTES_SHOWN_FOR = timedelta(days=14)
Start = Annotated[int, Query(ge=0)]
QueryText = Annotated[str, Query(max_length=300)]
router = APIRouter()


@dataclass(frozen=True)
class Rack:
    name: str
    size: int
    with_incidents: int
    # The nodes to draw, in name order. A rack too large to draw lists nodes with incidents first, and is cut off.
    cells: list[str]


class FleetStatus:
    """Each inventory node's rack and status. That comes from its most urgent incident, or else the scheduler."""

    def __init__(self, inventory: Inventory, tx: Transaction) -> None:
        inventory, unresolved = inventory.with_domains(tx.domains.all()), tx.lists.unresolved()
        self._racks, self._rack_of = _racks_in_order(inventory), inventory.racks
        self.unresolved = sorted(unresolved, key=lambda it: (NODE_STATUSES.index(status_of_node(it)), it.id))
        nodes = set(inventory.nodes)
        self.incident_of = {it.node: it for it in reversed(self.unresolved) if it.node in nodes}
        self.counts = Counter(map(status_of_node, self.incident_of.values()))
        self._drained = (tx.nodes_out.all().keys() & nodes) - self.incident_of.keys()
        self.counts[Status.DRAINED] = len(self._drained)
        self.counts[Status.CLEAR] = len(nodes) - len(self.incident_of) - len(self._drained)

    def status(self, node: str) -> Status:
        if node in self.incident_of:
            return status_of_node(self.incident_of[node])
        return Status.DRAINED if node in self._drained else Status.CLEAR

    def rack_of(self, node: str) -> str:
        return self._rack_of.get(node, NO_RACK)

    @property
    def rack_count(self) -> int:
        return len(self._racks)

    def racks(self, start: int, count: int) -> list[Rack]:
        """Return one page of racks: in name order if all fit on a page, otherwise those with most incidents first."""
        with_incidents, names = Counter(map(self.rack_of, self.incident_of)), list(self._racks)
        if len(names) > count:
            names.sort(key=lambda name: -with_incidents[name])
        return [self._rack(name, with_incidents[name]) for name in names[start : start + count]]

    def nodes(self, rack: str | None, status: Status | None, part_of_name: str) -> list[str]:
        found = self._racks.get(rack, []) if rack else [node for nodes in self._racks.values() for node in nodes]
        named = (node for node in found if part_of_name.lower() in node.lower())
        return [node for node in named if status in (None, self.status(node))]

    def _rack(self, name: str, with_incidents: int) -> Rack:
        nodes = self._racks[name]
        shown = nodes if len(nodes) <= _CELLS_PER_RACK else sorted(nodes, key=lambda it: it not in self.incident_of)
        return Rack(name, len(nodes), with_incidents, shown[:_CELLS_PER_RACK])


@functools.lru_cache(maxsize=1)
def _racks_in_order(inventory: Inventory) -> dict[str, list[str]]:
    racks: dict[str, list[str]] = defaultdict(list)
    for node in sorted(inventory.nodes, key=_natural_key):
        racks[inventory.racks.get(node, NO_RACK)].append(node)
    return {name: racks[name] for name in sorted(racks, key=_natural_key)}


def _natural_key(name: str) -> str:
    """Return a sort key that puts gpu9 before gpu10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


@router.get("/")
def overview(context: Shared, session: SignedIn, start: Start = 0) -> Response:
    settings, inventory = context.settings, context.inventory
    with context.store.reading() as tx:
        fleet = FleetStatus(inventory, tx)
        fleet_load, *rack_loads = FleetUsage(tx, settings, inventory).loads()
        surveyed_at, survey_error = tx.nodes_out.last_survey()
        return render(
            "fleet.html",
            session=session,
            now=tx.now,
            settings=settings,
            fleet=fleet,
            racks=fleet.racks(start, _RACKS),
            start=start,
            step=_RACKS,
            unresolved=fleet.unresolved[:_UNRESOLVED],
            latest=tx.lists.resolved(_LATEST),
            fleet_load=fleet_load,
            rack_loads={load.scope.name: load for load in rack_loads},
            breakers=list(tx.breakers.open().values()),
            pauses=tx.pauses.active(),
            nodes_out=views.nodes_out(tx),
            surveyed_at=surveyed_at,
            survey_error=survey_error,
            settings_problem=context.settings_problem,
        )


@router.get("/nodes")
def nodes(
    context: Shared,
    session: SignedIn,
    rack: QueryText = "",
    status: QueryText = "",
    name: QueryText = "",
    start: Start = 0,
) -> Response:
    if status and status.upper() not in Status.__members__:
        raise HTTPException(422, "There is no such status.")
    with context.store.reading() as tx:
        fleet = FleetStatus(context.inventory, tx)
    found = fleet.nodes(rack, Status[status.upper()] if status else None, name)
    return render(
        "nodes.html",
        session=session,
        fleet=fleet,
        nodes=found[start : start + _NODES],
        total=len(found),
        start=start,
        step=_NODES,
        filters={"rack": rack, "status": status.lower(), "name": name},
    )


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
            fleet=FleetStatus(inventory, tx),
            out=[it for it in views.nodes_out(tx) if it["node"] == name],
            standing=orders.standing(tx.incidents.current_or_latest(name)),
            runbooks=sorted(orders.RUNBOOKS, key=lambda it: (it is not Runbook.QUARANTINE, it)),
            notes=[it for it in tx.audit.since(tx.now - _NOTES_SHOWN_FOR, _NODES, ["note"]) if it.node == name],
            failures=_failures(tx, name, imported),
            groups=sorted(groups - {"all"}),
            mode=is_known and ModePolicy(context.settings, inventory).mode(name, Runbook.GPU_RESET),
            pauses=[it for it in tx.pauses.active() if it.scope in scopes],
            lines=lines,
            size=PAGE_SIZE,
            imported=imported[::-1],
            snapshot=(snapshot := tx.attempts.latest_snapshot(name)),
            other_parts=registry.summaries(snapshot) if snapshot else [],
            **_case_table(context, lambda case: case.node == name),
        )


@router.get("/boards/{serial:path}")
def board(context: Shared, session: SignedIn, serial: str, before: Before = None) -> Response:
    serial = storable(serial)
    with context.store.reading() as tx:
        lines = tx.lists.page(PAGE_SIZE + 1, before, board=serial) if serial else []
        seen = [it for it in tx.attempts.find_gpus(serial) if serial in (it[1].serial, it[1].uuid)]
    cases = _case_table(context, lambda case: case.board.identity == serial)
    if not (lines or before or seen or cases["cases"]):
        raise HTTPException(404, f"Board {serial[:80]} is unknown: no inspection, incident or RMA case has it.")
    shown: dict[str, Any] = {"serial": serial, "seen": seen[:1], "lines": lines, "size": PAGE_SIZE}
    return render("board.html", session=session, now=tx.now, **shown, **cases)


def _failures(tx: Transaction, name: str, imported: list[PastIncident]) -> list[str]:
    """In the words of the risk page."""
    found = ranking.by_node(imported, tx.faults.known_at(tx.now, name), tx.now, lambda _: name)
    return list(ranking.describe(found.get(name, [])))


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
    with context.store.reading() as tx:
        standing = orders.standing(tx.incidents.current_or_latest(case.node))
    return render("case.html", session=session, key=key, case=case, report=text, archive_size=size, standing=standing)


@router.get("/rma/{key}/archive")
def rma_archive(context: Shared, _: SignedIn, key: str) -> Response:
    case_store, case = _case(context, key)
    archive = case_store.archive_of(case)
    if not archive.is_file():
        raise HTTPException(404, "The case's archive is gone.")
    return FileResponse(archive, media_type="application/gzip", filename=archive.name)


def _case_table(context: Context, is_wanted: Callable[[Case], bool]) -> dict[str, Any]:
    """Return the template values for a table of RMA cases, newest first. An unreadable one shows as an error."""
    case_store = CaseStore(context.settings.rma_dir)
    found, errors = case_store.readable()
    cases = {case_store.folder_of(it).name: it for it in reversed(found) if is_wanted(it)}
    return {"cases": cases, "case_errors": errors}


def _case(context: Context, key: str) -> tuple[CaseStore, Case]:
    """Find a case by comparing keys. The key comes from the URL, so it must never be used as a path."""
    if case := _case_table(context, lambda _: True)["cases"].get(key):
        return CaseStore(context.settings.rma_dir), case
    raise HTTPException(404, "There is no such case.")
