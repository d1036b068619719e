"""The fleet by rack and status, its nodes as a list, and the search box."""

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
from ..engine.admission import Census
from ..errors import BadInput
from ..inventory.hosts import Inventory
from ..service.auth import Shared
from ..store.queries import Line
from .auth import SignedIn
from .rendering import OF_NODES, Standing, link, render, standing_of_node

NO_RACK = "no rack"
_CELLS_A_RACK = 144
_RACKS, _NODES, _UNRESOLVED, _LATEST = 48, 200, 30, 10
_LONGEST_ID = 9
Start = Annotated[int, Query(ge=0)]
Words = Annotated[str, Query(max_length=300)]
router = APIRouter()


@dataclass(frozen=True)
class Rack:
    name: str
    size: int
    troubled: int
    # Every node in its place; of a large rack, the troubled ones and as many more as fit.
    cells: list[str]


class Floor:
    def __init__(self, inventory: Inventory, unresolved: Iterable[Line]) -> None:
        self._racks, self._rack_of = _racks_in_order(inventory), inventory.racks
        self.unresolved = sorted(unresolved, key=lambda it: (OF_NODES.index(standing_of_node(it)), it.id))
        nodes = set(inventory.nodes)
        self.trouble = {it.node: it for it in reversed(self.unresolved) if it.node in nodes}
        self.counts = Counter(map(standing_of_node, self.trouble.values()))
        self.counts[Standing.CLEAR] = len(nodes) - len(self.trouble)

    def standing(self, node: str) -> Standing:
        return standing_of_node(self.trouble[node]) if node in self.trouble else Standing.CLEAR

    def rack_of(self, node: str) -> str:
        return self._rack_of.get(node, NO_RACK)

    @property
    def rack_count(self) -> int:
        return len(self._racks)

    def racks(self, start: int, count: int) -> list[Rack]:
        """They keep their places while all fit on a page. Otherwise the troubled ones come first."""
        troubled, names = Counter(map(self.rack_of, self.trouble)), list(self._racks)
        if len(names) > count:
            names.sort(key=lambda name: -troubled[name])
        return [self._rack(name, troubled[name]) for name in names[start : start + count]]

    def nodes(self, rack: str | None, standing: Standing | None, part_of_name: str) -> list[str]:
        found = self._racks.get(rack, []) if rack else [node for nodes in self._racks.values() for node in nodes]
        named = (node for node in found if part_of_name.lower() in node.lower())
        return [node for node in named if standing in (None, self.standing(node))]

    def _rack(self, name: str, troubled: int) -> Rack:
        nodes = self._racks[name]
        shown = nodes if len(nodes) <= _CELLS_A_RACK else sorted(nodes, key=lambda it: it not in self.trouble)
        return Rack(name, len(nodes), troubled, shown[:_CELLS_A_RACK])


@functools.lru_cache(maxsize=1)
def _racks_in_order(inventory: Inventory) -> dict[str, list[str]]:
    racks: dict[str, list[str]] = defaultdict(list)
    for node in sorted(inventory.nodes, key=_naturally):
        racks[inventory.racks.get(node, NO_RACK)].append(node)
    return {name: racks[name] for name in sorted(racks, key=_naturally)}


def _naturally(name: str) -> str:
    """So that gpu9 comes before gpu10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


@router.get("/")
def fleet(context: Shared, visitor: SignedIn, start: Start = 0) -> Response:
    settings, inventory = context.settings, context.inventory
    with context.store.reading() as tx:
        floor = Floor(inventory, tx.lists.unresolved())
        whole, *rack_loads = Census(tx, settings, inventory).loads()
        return render(
            "fleet.html",
            visitor=visitor,
            now=tx.now,
            settings=settings,
            floor=floor,
            racks=floor.racks(start, _RACKS),
            start=start,
            step=_RACKS,
            unresolved=floor.unresolved[:_UNRESOLVED],
            latest=tx.lists.resolved(_LATEST),
            whole=whole,
            rack_loads={load.scope.name: load for load in rack_loads},
            breakers=list(tx.breakers.open().values()),
            pauses=tx.pauses.active(),
        )


@router.get("/nodes")
def nodes(
    context: Shared, visitor: SignedIn, rack: Words = "", standing: Words = "", name: Words = "", start: Start = 0
) -> Response:
    if standing and standing.upper() not in Standing.__members__:
        raise HTTPException(422, "There is no such standing.")
    with context.store.reading() as tx:
        floor = Floor(context.inventory, tx.lists.unresolved())
    found = floor.nodes(rack, Standing[standing.upper()] if standing else None, name)
    return render(
        "nodes.html",
        visitor=visitor,
        floor=floor,
        nodes=found[start : start + _NODES],
        total=len(found),
        start=start,
        step=_NODES,
        filters={"rack": rack, "standing": standing.lower(), "name": name},
    )


@router.get("/search")
def search(context: Shared, _: SignedIn, q: Words = "") -> Response:
    return RedirectResponse(_page_for(context, storable(q).strip()), 303)


def _page_for(context: Shared, words: str) -> str:
    with suppress(BadInput):
        return link("nodes", context.inventory.resolve(words))
    with context.store.reading() as tx:
        if words and tx.lists.page(1, board=words):
            return link("boards", words)
        if words and (tx.lists.page(1, node=words) or tx.imported.all(words)):
            return link("nodes", words)
    number = words.removeprefix("#")
    if number.isdecimal():
        return link("incidents" if len(number) <= _LONGEST_ID else "boards", number)
    return link("nodes", name=words)
