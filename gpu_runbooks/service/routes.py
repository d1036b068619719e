"""The API's routes that read, for any valid token, and those that decide, for a named approver."""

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

Limit = Annotated[int, Query(ge=1, le=10_000, description="Only the latest so many.")]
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


def _is_a_value(value: Any) -> Any:
    if value is None or isinstance(value, bool):
        raise ValueError("give it a value, or leave it out")
    return value


# Left out, these widen what the request covers. A script whose variable is unset must not do that by accident.
Name = Annotated[Annotated[str, Field(max_length=300)] | SkipJsonSchema[None], BeforeValidator(_is_a_value)]
Number = Annotated[int | SkipJsonSchema[None], BeforeValidator(_is_a_value)]
Trips = Annotated[
    list[Annotated[int, BeforeValidator(_is_a_value)]],
    Field(min_length=1),
    # A form has them in one field.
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
    rack: Name = Field(None, description="Without it, every breaker that is open.")
    trips: Trips = Field([], description="The trips that were seen. A newer one is not reset.")


class Pauses(TypedDict):
    pauses: list[views.PauseView]


class Reset(TypedDict):
    reset: list[str]


def _control(request: Request, context: Shared, approver: Approver) -> Iterator[Control]:
    if request.query_params:
        # If it were passed over, /resume?node=gpu01 would resume the whole fleet.
        raise BadInput("this route takes its fields in the body, and none in the address")
    yield Control(context.store, context.settings, approver.name)
    context.nudged.set()


Controls = Annotated[Control, Depends(_control)]


@control_router.post("/incidents/{id}/approve", summary="Grant an incident's request", openapi_extra=takes(AnswerBody))
def approve(control: Controls, incident_id: IncidentId, fields: Fields) -> Incidents:
    said = documents.validate(AnswerBody, fields)
    return {
        "incidents": [views.incident(control.answer(incident_id, ApprovalStatus.GRANTED, said.comment, said.approval))]
    }


@control_router.post(
    "/incidents/{id}/reject", summary="Refuse it; the node stays fenced", openapi_extra=takes(AnswerBody)
)
def reject(control: Controls, incident_id: IncidentId, fields: Fields) -> Incidents:
    said = documents.validate(AnswerBody, fields)
    return {
        "incidents": [views.incident(control.answer(incident_id, ApprovalStatus.REJECTED, said.comment, said.approval))]
    }


@control_router.post(
    "/incidents/{id}/cancel", summary="End an incident; its fence stays", openapi_extra=takes(AnswerBody)
)
def cancel(control: Controls, incident_id: IncidentId, fields: Fields) -> Incidents:
    said = documents.validate(AnswerBody, fields)
    return {"incidents": [views.incident(control.cancel(incident_id, said.comment, said.approval))]}


@control_router.post("/pause", summary="Stop work on the fleet, a group or a node", openapi_extra=takes(PauseBody))
def pause(context: Shared, control: Controls, fields: Fields) -> Pauses:
    said = documents.validate(PauseBody, fields)
    until = None if said.until is None else parse_until(said.until, context.store.clock())
    pauses = control.pause(scope_of(lambda: context.inventory, said.group, said.node), until, said.comment)
    return {"pauses": list(map(views.pause, pauses))}


@control_router.post("/resume", summary="Lift one pause", openapi_extra=takes(ResumeBody))
def resume(context: Shared, control: Controls, fields: Fields) -> Pauses:
    said = documents.validate(ResumeBody, fields)
    pauses = control.resume(lambda: context.inventory, said.group, said.node, said.comment, said.pause)
    return {"pauses": list(map(views.pause, pauses))}


@control_router.post("/breaker/reset", summary="Close open breakers", openapi_extra=takes(BreakerResetBody))
def reset(control: Controls, fields: Fields) -> Reset:
    said = documents.validate(BreakerResetBody, fields)
    return {"reset": control.reset_breakers(said.rack, said.comment, said.trips)}
