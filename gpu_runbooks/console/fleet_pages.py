"""The fleet overview, the node list and the search box."""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import RedirectResponse

from ..documents import storable
from ..engine.admission import FleetUsage
from ..errors import BadInput
from ..inventory.hosts import Inventory
from ..service.auth import Shared
from ..store.queries import IncidentListItem
from .auth import SignedIn
from .rendering import NODE_STATUSES, Status, link, render, status_of_node

NO_RACK = "no rack"
_CELLS_PER_RACK = 144
_RACKS, _NODES, _UNRESOLVED, _LATEST = 48, 200, 30, 10
_MAX_ID_DIGITS = 9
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
    """Each inventory node's rack and status. The status comes from the node's most urgent unresolved incident."""

    def __init__(self, inventory: Inventory, unresolved: Iterable[IncidentListItem]) -> None:
        self._racks, self._rack_of = _racks_in_order(inventory), inventory.racks
        self.unresolved = sorted(unresolved, key=lambda it: (NODE_STATUSES.index(status_of_node(it)), it.id))
        nodes = set(inventory.nodes)
        self.incident_of = {it.node: it for it in reversed(self.unresolved) if it.node in nodes}
        self.counts = Counter(map(status_of_node, self.incident_of.values()))
        self.counts[Status.CLEAR] = len(nodes) - len(self.incident_of)

    def status(self, node: str) -> Status:
        return status_of_node(self.incident_of[node]) if node in self.incident_of else Status.CLEAR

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
        fleet = FleetStatus(inventory, tx.lists.unresolved())
        fleet_load, *rack_loads = FleetUsage(tx, settings, inventory).loads()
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
        fleet = FleetStatus(context.inventory, tx.lists.unresolved())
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


@router.get("/search")
def search(context: Shared, _: SignedIn, q: QueryText = "") -> Response:
    return RedirectResponse(_page_for(context, storable(q).strip()), 303)


def _page_for(context: Shared, query: str) -> str:
    with suppress(BadInput):
        return link("nodes", context.inventory.resolve(query))
    with context.store.reading() as tx:
        if query and tx.lists.page(1, board=query):
            return link("boards", query)
        if query and (tx.lists.page(1, node=query) or tx.imported.all(query)):
            return link("nodes", query)
    number = query.removeprefix("#")
    if number.isdecimal():
        return link("incidents" if len(number) <= _MAX_ID_DIGITS else "boards", number)
    return link("nodes", name=query)
