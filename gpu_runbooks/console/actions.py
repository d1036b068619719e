"""The console's form handlers: approve, reject, cancel, pause, resume and breaker reset, as in the API."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Response
from fastapi.responses import RedirectResponse

from .. import documents
from ..engine.control import Control, parse_until, scope_of
from ..errors import BadInput
from ..model.approval import ApprovalStatus
from ..service.auth import IncidentId, Shared
from ..service.routes import AnswerBody, BreakerResetBody, JobAnswerBody, PauseBody, ResumeBody, ScopeBody
from .auth import Form, SignedIn
from .rendering import link, redirect

router = APIRouter()


def _control(context: Shared, session: SignedIn, _: Form) -> Iterator[Control]:
    if not session.caller.is_approver:
        raise HTTPException(403, "This token may only read. Sign in with an approver's token.")
    yield Control(context.store, context.settings, session.caller.name)
    context.nudged.set()


Controls = Annotated[Control, Depends(_control)]


@router.post("/incidents/{id}/approve")
def approve(control: Controls, incident_id: IncidentId, form: Form) -> Response:
    return _answer(control, incident_id, ApprovalStatus.GRANTED, form)


@router.post("/incidents/{id}/reject")
def reject(control: Controls, incident_id: IncidentId, form: Form) -> Response:
    return _answer(control, incident_id, ApprovalStatus.REJECTED, form)


@router.post("/incidents/{id}/cancel")
def cancel(control: Controls, incident_id: IncidentId, form: Form) -> Response:
    fields = documents.validate(AnswerBody, form)
    control.cancel(incident_id, fields.comment, fields.approval)
    return redirect(f"/incidents/{incident_id}")


@router.post("/jobs/{id}/approve")
def approve_job(control: Controls, number: IncidentId, form: Form) -> Response:
    return _answer_for_job(control, number, ApprovalStatus.GRANTED, form)


@router.post("/jobs/{id}/reject")
def reject_job(control: Controls, number: IncidentId, form: Form) -> Response:
    return _answer_for_job(control, number, ApprovalStatus.REJECTED, form)


@router.post("/pause")
def pause(context: Shared, control: Controls, form: Form) -> Response:
    fields = documents.validate(PauseBody, form)
    until = None if fields.until is None else parse_until(fields.until, context.store.clock())
    control.pause(scope_of(lambda: context.inventory, fields.group, fields.node), until, fields.comment)
    return _back_to(fields)


@router.post("/resume")
def resume(context: Shared, control: Controls, form: Form) -> Response:
    fields = documents.validate(ResumeBody, form)
    control.resume(lambda: context.inventory, fields.group, fields.node, fields.comment, fields.pause)
    return _back_to(fields) if fields.node in context.inventory.nodes else redirect("/")


@router.post("/breaker/reset")
def reset(control: Controls, form: Form) -> Response:
    fields = documents.validate(BreakerResetBody, form)
    control.reset_breakers(fields.rack, fields.comment, fields.trips)
    return redirect("/")


def _answer(control: Controls, incident_id: int, answer: ApprovalStatus, form: Form) -> Response:
    fields = documents.validate(AnswerBody, form)
    if fields.approval is None:
        raise BadInput("The form does not name an approval request. Reload the page and try again.")
    control.answer(incident_id, answer, fields.comment, fields.approval)
    return redirect(f"/incidents/{incident_id}")


def _answer_for_job(control: Control, number: int, answer: ApprovalStatus, form: Form) -> Response:
    fields = documents.validate(JobAnswerBody, form)
    control.answer_for_job(number, answer, fields.comment, fields.stage)
    return redirect(f"/jobs/{number}")


def _back_to(place: ScopeBody) -> Response:
    return RedirectResponse(link("nodes", place.node), 303) if place.node else redirect("/")
