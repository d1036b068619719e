"""The API's routes for orders, rollouts, the hand-over, and the reports of runs by hand."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from .. import documents
from ..engine import handover, orders, reported_runs, rollouts, views
from .auth import AnyCaller, Document, Fields, IncidentId, Shared, takes
from .routes import Controls, Incidents, Limit, Name, Number

Since = Annotated[str, Query(max_length=64, description="A length such as 12h, or a time.")]
router = APIRouter()
control_router = APIRouter(tags=["Deciding"])


class Rollouts(TypedDict):
    rollouts: list[views.RolloutView]


class Recorded(TypedDict):
    incident: int | None


class NoteBody(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    text: str = Field(max_length=2000)
    node: Name = None
    incident: Number = None


@control_router.post(
    "/orders", status_code=202, summary="Order a runbook on a node", openapi_extra=takes(orders.Request)
)
def order(context: Shared, control: Controls, fields: Fields) -> Incidents:
    request = documents.validate(orders.Request, fields)
    with context.store.writing() as tx:
        number = orders.receive(tx, control.settings, context.inventory, request, control.actor)
        return {"incidents": [views.incident(tx.incidents.get(number))]}


@router.get("/rollouts", tags=["Reading"], summary="List rollouts, oldest first")
def list_rollouts(context: Shared, _: AnyCaller, limit: Limit = 20) -> Rollouts:
    with context.store.reading() as tx:
        return {"rollouts": list(map(views.rollout, tx.rollouts.latest(limit)))}


@control_router.post(
    "/rollouts/start", status_code=202, summary="Start a rollout", openapi_extra=takes(rollouts.Request)
)
def start_rollout(context: Shared, control: Controls, fields: Fields) -> Rollouts:
    request = documents.validate(rollouts.Request, fields)
    return {"rollouts": [views.rollout(rollouts.start(control, context.inventory, request))]}


@control_router.post("/rollouts/{id}/resume", summary="Try a stopped rollout's failed nodes again, and go on")
def resume_rollout(control: Controls, number: IncidentId) -> Rollouts:
    return {"rollouts": [views.rollout(rollouts.resume(control, number))]}


@control_router.post("/rollouts/{id}/cancel", summary="End a rollout; a node that is draining stays fenced")
def cancel_rollout(control: Controls, number: IncidentId) -> Rollouts:
    return {"rollouts": [views.rollout(rollouts.cancel(control, number))]}


@router.get("/handover", tags=["Reading"], summary="Show what has changed, what waits for whom, and people's notes")
def hand_over(context: Shared, _: AnyCaller, since: Since = handover.DEFAULT_SINCE) -> handover.Handover:
    with context.store.reading() as tx:
        return handover.view(tx, handover.parse_since(since, tx.now))


@control_router.post("/notes", status_code=204, summary="Leave a note", openapi_extra=takes(NoteBody))
def note(context: Shared, control: Controls, fields: Fields) -> None:
    body = documents.validate(NoteBody, fields)
    control.note(body.text, body.node and context.inventory.resolve(body.node), body.incident)


@router.post("/runs", tags=["Signals"], status_code=202, summary="Take a playbook's report of a run by hand")
def report_run(context: Shared, _: AnyCaller, document: Document) -> Recorded:
    report = reported_runs.parse(document)
    report.outcome.node = context.inventory.resolve(report.outcome.node)
    with context.store.writing() as tx:
        incident = reported_runs.record(tx, report)
    context.nudged.set()
    return {"incident": incident}
