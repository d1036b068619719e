"""The fleet at a glance, its nodes as a list, and the search box."""

from __future__ import annotations

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import RedirectResponse

from ..documents import storable
from ..engine.census import Census
from ..errors import BadInput
from ..service.requests import Shared
from .floor import Floor
from .rendering import link, render
from .standing import Standing
from .visitors import SignedIn

_RACKS, _NODES, _UNRESOLVED, _LATEST = 48, 200, 30, 10
_LONGEST_ID = 9

Start = Annotated[int, Query(ge=0)]
Words = Annotated[str, Query(max_length=300)]

router = APIRouter()


@router.get("/")
def fleet(context: Shared, visitor: SignedIn, start: Start = 0) -> Response:
    settings, inventory = context.settings, context.inventory
    with context.store.reading() as books:
        floor = Floor(inventory, books.lists.unresolved())
        whole, *rack_loads = Census(books, settings, inventory).loads()
        return render(
            "fleet.html",
            visitor=visitor,
            now=books.now,
            settings=settings,
            floor=floor,
            racks=floor.racks(start, _RACKS),
            start=start,
            step=_RACKS,
            unresolved=floor.unresolved[:_UNRESOLVED],
            latest=books.lists.resolved(_LATEST),
            whole=whole,
            rack_loads={load.scope.name: load for load in rack_loads},
            breakers=list(books.breakers.open().values()),
            pauses=books.pauses.active(),
        )


@router.get("/nodes")
def nodes(
    context: Shared, visitor: SignedIn, rack: Words = "", standing: Words = "", name: Words = "", start: Start = 0
) -> Response:
    if standing and standing.upper() not in Standing.__members__:
        raise HTTPException(422, "There is no such standing.")
    with context.store.reading() as books:
        floor = Floor(context.inventory, books.lists.unresolved())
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
    with context.store.reading() as books:
        if words and books.lists.page(1, board=words):
            return link("boards", words)
        if words and (books.lists.page(1, node=words) or books.imported.all(words)):
            return link("nodes", words)
    number = words.removeprefix("#")
    if number.isdecimal():
        return link("incidents" if len(number) <= _LONGEST_ID else "boards", number)
    return link("nodes", name=words)
