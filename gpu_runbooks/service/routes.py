"""The API's read routes, for any valid token, and its control routes, for a named approver."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from .. import documents
from ..engine import views
from ..engine.control import Control, parse_until, scope_of
from ..errors import BadInput
from ..model.approval import ApprovalStatus
from ..model.incident import State
from ..store.tables import MAX_ID
from .auth import AnyCaller, Approver, Fields, IncidentId, Shared, takes

Limit = Annotated[int, Query(ge=1, le=10_000, description="Return at most this many, the latest.")]
Before = Annotated[int | None, Query(ge=1, le=MAX_ID, description="Only those with a lower id, for the next page.")]
Node = Annotated[str | None, Query(pattern=r"^[\w.-]+$", description="Only this node's, by its inventory name.")]
router = APIRouter(tags=["Reading"])
control_router = APIRouter(tags=["Deciding"])


class Incidents(TypedDict):
    incidents: list[views.IncidentView]


class Details(TypedDict):
    incidents: list[views.DetailView]


class AuditEntries(TypedDict):
    entries: list[views.EntryView]


@router.get("/incidents", summary="List incidents, oldest first")
def incidents(
    context: Shared,
    _: AnyCaller,
    node: Node = None,
    state: State | None = None,
    limit: Limit = 1000,
    before: Before = None,
) -> Incidents:
    with context.store.reading() as tx:
        return {"incidents": [views.incident(it) for it in tx.incidents.latest(limit, node, state, before)]}


@router.get("/incidents/{id}", summary="Show one incident with its signals, attempts and evidence")
def incident(
    context: Shared,
    _: AnyCaller,
    incident_id: IncidentId,
    output: Annotated[bool, Query(description="Add the playbooks' own output.")] = False,
) -> Details:
    with context.store.reading() as tx:
        return {"incidents": [views.detail(tx, tx.incidents.get(incident_id), with_output=output)]}


@router.get("/status", summary="Show the mode, pauses, budgets, breakers and requests for approval")
def status(context: Shared, _: AnyCaller) -> views.StatusView:
    with context.store.reading() as tx:
        return views.status(tx, context.settings, context.inventory)


@router.get("/audit", summary="List decisions, oldest first")
def audit(
    context: Shared,
    _: AnyCaller,
    incident: Annotated[int | None, Query(ge=1, le=MAX_ID, description="Only this incident's.")] = None,
    node: Node = None,
    limit: Limit = 1000,
    before: Before = None,
) -> AuditEntries:
    with context.store.reading() as tx:
        return {"entries": [views.entry(it) for it in tx.audit.latest(limit, incident, node, before)]}


def _refuse_null(value: Any) -> Any:
    if value is None or isinstance(value, bool):
        raise ValueError("give it a value, or leave it out")
    return value


# Omitting one of these widens what the request covers, so a script's unset variable must be an error.
Name = Annotated[Annotated[str, Field(max_length=300)] | SkipJsonSchema[None], BeforeValidator(_refuse_null)]
Number = Annotated[int | SkipJsonSchema[None], BeforeValidator(_refuse_null)]
Trips = Annotated[
    list[Annotated[int, BeforeValidator(_refuse_null)]],
    Field(min_length=1),
    # The console's form sends them in one field.
    BeforeValidator(lambda value: value.split() if isinstance(value, str) else value),
]


class CommentBody(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    comment: str = Field("", max_length=1000, description="For the audit trail.")


class AnswerBody(CommentBody):
    approval: Number = Field(None, description="The id of the request that was read. A newer one is not answered.")


class ScopeBody(CommentBody):
    group: Name = Field(None, description="Without a group or a node, the whole fleet.")
    node: Name = None


class PauseBody(ScopeBody):
    until: str | None = Field(None, description="A length such as 4h, or a time. Without it, until it is resumed.")


class ResumeBody(ScopeBody):
    pause: Number = Field(None, description="The id of the pause that was seen. No other is lifted.")


class BreakerResetBody(CommentBody):
    rack: Name = Field(None, description="Without a rack, every open breaker is reset.")
    trips: Trips = Field([], description="The trips that were seen. A newer one is not reset.")


class Pauses(TypedDict):
    pauses: list[views.PauseView]


class Reset(TypedDict):
    reset: list[str]


def _control(request: Request, context: Shared, approver: Approver) -> Iterator[Control]:
    if request.query_params:
        # If the query were ignored, /resume?node=gpu01 would resume the whole fleet.
        raise BadInput("this route takes its fields in the body, and none in the address")
    yield Control(context.store, context.settings, approver.name)
    context.nudged.set()


Controls = Annotated[Control, Depends(_control)]


@control_router.post("/incidents/{id}/approve", summary="Grant an incident's request", openapi_extra=takes(AnswerBody))
def approve(control: Controls, incident_id: IncidentId, fields: Fields) -> Incidents:
    body = documents.validate(AnswerBody, fields)
    return {
        "incidents": [views.incident(control.answer(incident_id, ApprovalStatus.GRANTED, body.comment, body.approval))]
    }


@control_router.post(
    "/incidents/{id}/reject",
    summary="Reject an incident's request; the node stays fenced",
    openapi_extra=takes(AnswerBody),
)
def reject(control: Controls, incident_id: IncidentId, fields: Fields) -> Incidents:
    body = documents.validate(AnswerBody, fields)
    return {
        "incidents": [views.incident(control.answer(incident_id, ApprovalStatus.REJECTED, body.comment, body.approval))]
    }


@control_router.post(
    "/incidents/{id}/cancel", summary="End an incident; its fence stays", openapi_extra=takes(AnswerBody)
)
def cancel(control: Controls, incident_id: IncidentId, fields: Fields) -> Incidents:
    body = documents.validate(AnswerBody, fields)
    return {"incidents": [views.incident(control.cancel(incident_id, body.comment, body.approval))]}


@control_router.post("/pause", summary="Stop work on the fleet, a group or a node", openapi_extra=takes(PauseBody))
def pause(context: Shared, control: Controls, fields: Fields) -> Pauses:
    body = documents.validate(PauseBody, fields)
    until = None if body.until is None else parse_until(body.until, context.store.clock())
    pauses = control.pause(scope_of(lambda: context.inventory, body.group, body.node), until, body.comment)
    return {"pauses": list(map(views.pause, pauses))}


@control_router.post("/resume", summary="Lift one pause", openapi_extra=takes(ResumeBody))
def resume(context: Shared, control: Controls, fields: Fields) -> Pauses:
    body = documents.validate(ResumeBody, fields)
    pauses = control.resume(lambda: context.inventory, body.group, body.node, body.comment, body.pause)
    return {"pauses": list(map(views.pause, pauses))}


@control_router.post("/breaker/reset", summary="Close open breakers", openapi_extra=takes(BreakerResetBody))
def reset(control: Controls, fields: Fields) -> Reset:
    body = documents.validate(BreakerResetBody, fields)
    return {"reset": control.reset_breakers(body.rack, body.comment, body.trips)}
