"""The hand-over, and the rollouts with their progress."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Response

from ..engine import handover
from ..model.order import Turn
from ..service.auth import IncidentId, Shared
from ..service.on_call_routes import Since
from .auth import SignedIn
from .rendering import render

_ROLLOUTS, _NODES = 20, 300
_MOST_URGENT_FIRST = (Turn.FAILED, Turn.STARTED, Turn.SKIPPED, Turn.PENDING, Turn.CHANGED)
router = APIRouter()


@router.get("/handover")
def hand_over(context: Shared, session: SignedIn, since: Since = handover.DEFAULT_SINCE) -> Response:
    with context.store.reading() as tx:
        view = handover.view(tx, handover.parse_since(since, tx.now))
    return render("handover.html", session=session, since=since, view=view)


@router.get("/rollouts")
def rollouts(context: Shared, session: SignedIn) -> Response:
    with context.store.reading() as tx:
        found = tx.rollouts.latest(_ROLLOUTS)[::-1]
    return render("rollouts.html", session=session, rollouts=found, settings=context.settings, Turn=Turn)


@router.get("/rollouts/{id}")
def rollout(context: Shared, session: SignedIn, number: IncidentId) -> Response:
    with context.store.reading() as tx:
        found, out = tx.rollouts.get(number), tx.nodes_out.all()
        messages = {it.id: it.message for it in tx.lists.unresolved()}
        _, survey_error = tx.nodes_out.last_survey()
    nodes = sorted(found.nodes, key=lambda it: _MOST_URGENT_FIRST.index(it.turn))[:_NODES]
    shown: dict[str, Any] = {"rollout": found, "nodes": nodes, "out": out, "messages": messages}
    return render("rollout.html", session=session, Turn=Turn, survey_error=survey_error, **shown)
