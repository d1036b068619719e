"""The forms by which an approver decides. They do what the API's routes do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Response
from fastapi.responses import RedirectResponse

from .. import documents
from ..engine.control import Control, parse_until, scope_of
from ..errors import BadInput
from ..model.approval import Answer
from ..service.auth import IncidentId, Shared
from ..service.routes import Lifting, Period, Place, Rack, Verdict
from .auth import Form, SignedIn
from .rendering import link, see

router = APIRouter()


def _control(context: Shared, visitor: SignedIn, _: Form) -> Iterator[Control]:
    if not visitor.caller.is_approver:
        raise HTTPException(403, "This token may only read. Sign in with an approver's token.")
    yield Control(context.store, context.settings, visitor.caller.name)
    context.nudged.set()


Controls = Annotated[Control, Depends(_control)]


@router.post("/incidents/{id}/approve")
def approve(control: Controls, incident_id: IncidentId, form: Form) -> Response:
    return _answer(control, incident_id, Answer.GRANTED, form)


@router.post("/incidents/{id}/reject")
def reject(control: Controls, incident_id: IncidentId, form: Form) -> Response:
    return _answer(control, incident_id, Answer.REJECTED, form)


@router.post("/incidents/{id}/cancel")
def cancel(control: Controls, incident_id: IncidentId, form: Form) -> Response:
    said = documents.validate(Verdict, form)
    control.cancel(incident_id, said.comment, said.approval)
    return see(f"/incidents/{incident_id}")


@router.post("/pause")
def pause(context: Shared, control: Controls, form: Form) -> Response:
    said = documents.validate(Period, form)
    until = None if said.until is None else parse_until(said.until, context.store.clock())
    control.pause(scope_of(lambda: context.inventory, said.group, said.node), until, said.comment)
    return _back_to(said)


@router.post("/resume")
def resume(context: Shared, control: Controls, form: Form) -> Response:
    said = documents.validate(Lifting, form)
    control.resume(lambda: context.inventory, said.group, said.node, said.comment, said.pause)
    return _back_to(said) if said.node in context.inventory.nodes else see("/")


@router.post("/breaker/reset")
def reset(control: Controls, form: Form) -> Response:
    said = documents.validate(Rack, form)
    control.reset_breakers(said.rack, said.comment, said.trips)
    return see("/")


def _answer(control: Controls, incident_id: int, answer: Answer, form: Form) -> Response:
    said = documents.validate(Verdict, form)
    if said.approval is None:
        raise BadInput("The form does not say which request was read.")
    control.answer(incident_id, answer, said.comment, said.approval)
    return see(f"/incidents/{incident_id}")


def _back_to(place: Place) -> Response:
    return RedirectResponse(link("nodes", place.node), 303) if place.node else see("/")
