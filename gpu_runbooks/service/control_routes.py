"""The routes by which a named approver decides."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from .. import documents, views
from ..engine import deadline
from ..engine.approval import Answer
from ..engine.control import Control, scope_of
from ..errors import BadInput
from .reading_routes import Incidents
from .requests import Approver, Fields, IncidentId, Shared, takes

router = APIRouter(tags=["Deciding"])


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


class Remark(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    comment: str = Field("", max_length=1000, description="For the audit trail.")


class Verdict(Remark):
    approval: Number = Field(None, description="The id of the request that was read. A newer one is not answered.")


class Place(Remark):
    group: Name = Field(None, description="Without a group or a node, the whole fleet.")
    node: Name = None


class Period(Place):
    until: str | None = Field(None, description="A length such as 4h, or a time. Without it, until it is resumed.")


class Lifting(Place):
    pause: Number = Field(None, description="The id of the pause that was seen. No other is lifted.")


class Rack(Remark):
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


@router.post("/incidents/{id}/approve", summary="Grant an incident's request", openapi_extra=takes(Verdict))
def approve(control: Controls, incident_id: IncidentId, fields: Fields) -> Incidents:
    said = documents.validate(Verdict, fields)
    return {"incidents": [views.incident(control.answer(incident_id, Answer.GRANTED, said.comment, said.approval))]}


@router.post("/incidents/{id}/reject", summary="Refuse it; the node stays fenced", openapi_extra=takes(Verdict))
def reject(control: Controls, incident_id: IncidentId, fields: Fields) -> Incidents:
    said = documents.validate(Verdict, fields)
    return {"incidents": [views.incident(control.answer(incident_id, Answer.REJECTED, said.comment, said.approval))]}


@router.post("/incidents/{id}/cancel", summary="End an incident; its fence stays", openapi_extra=takes(Verdict))
def cancel(control: Controls, incident_id: IncidentId, fields: Fields) -> Incidents:
    said = documents.validate(Verdict, fields)
    return {"incidents": [views.incident(control.cancel(incident_id, said.comment, said.approval))]}


@router.post("/pause", summary="Stop work on the fleet, a group or a node", openapi_extra=takes(Period))
def pause(context: Shared, control: Controls, fields: Fields) -> Pauses:
    said = documents.validate(Period, fields)
    until = None if said.until is None else deadline.parse(said.until, context.store.clock())
    pauses = control.pause(scope_of(lambda: context.inventory, said.group, said.node), until, said.comment)
    return {"pauses": list(map(views.pause, pauses))}


@router.post("/resume", summary="Lift one pause", openapi_extra=takes(Lifting))
def resume(context: Shared, control: Controls, fields: Fields) -> Pauses:
    said = documents.validate(Lifting, fields)
    pauses = control.resume(lambda: context.inventory, said.group, said.node, said.comment, said.pause)
    return {"pauses": list(map(views.pause, pauses))}


@router.post("/breaker/reset", summary="Close open breakers", openapi_extra=takes(Rack))
def reset(control: Controls, fields: Fields) -> Reset:
    said = documents.validate(Rack, fields)
    return {"reset": control.reset_breakers(said.rack, said.comment, said.trips)}
