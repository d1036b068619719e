"""The console's form handlers: approvals, orders, rollouts, notes, RMA cases, pauses and breaker resets."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

from fastapi import APIRouter, Depends, Response
from fastapi.responses import RedirectResponse

from .. import documents
from ..engine import orders, rma_cases, rollouts
from ..engine.control import Control, parse_until, scope_of
from ..errors import BadInput, StateConflict
from ..model.approval import ApprovalStatus
from ..model.incident import State
from ..service.auth import IncidentId, Shared
from ..service.on_call_routes import NoteBody
from ..service.routes import AnswerBody, BreakerResetBody, CommentBody, JobAnswerBody, PauseBody, ResumeBody, ScopeBody
from ..store.database import Transaction
from .auth import AsApprover, Form
from .rendering import link, redirect

router = APIRouter()


def _control(context: Shared, session: AsApprover, _: Form) -> Iterator[Control]:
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
    with _unless_done(control, lambda tx: bool(tx.incidents.get(incident_id).cancelled_by)):
        control.cancel(incident_id, fields.comment, fields.approval)
    return redirect(f"/incidents/{incident_id}")


@router.post("/incidents/{id}/retry")
def retry(control: Controls, incident_id: IncidentId, form: Form) -> Response:
    def is_under_way(tx: Transaction) -> bool:
        return tx.incidents.get(incident_id).state in (State.OPEN, State.WAITING)

    with _unless_done(control, is_under_way):
        control.retry(incident_id, documents.validate(CommentBody, form).comment)
    return redirect(f"/incidents/{incident_id}")


@router.post("/nodes/{name}/order")
def order(context: Shared, control: Controls, name: str, form: Form) -> Response:
    request = documents.validate(orders.Request, {**form, "node": name})
    with context.store.writing() as tx:
        return redirect(f"/incidents/{orders.receive(tx, control.settings, context.inventory, request, control.actor)}")


@router.post("/rollouts/start")
def start_rollout(context: Shared, control: Controls, form: Form) -> Response:
    rollout = rollouts.start(control, context.inventory, documents.validate(rollouts.Request, form))
    return redirect(f"/rollouts/{rollout.id}")


@router.post("/rollouts/{id}/resume")
def resume_rollout(control: Controls, number: IncidentId) -> Response:
    return redirect(f"/rollouts/{rollouts.resume(control, number).id}")


@router.post("/rollouts/{id}/cancel")
def cancel_rollout(control: Controls, number: IncidentId) -> Response:
    return redirect(f"/rollouts/{rollouts.cancel(control, number).id}")


@router.post("/handover/note")
def note(context: Shared, control: Controls, form: Form) -> Response:
    fields = documents.validate(NoteBody, form)
    control.note(fields.text, fields.node and context.inventory.resolve(fields.node), fields.incident)
    return redirect("/handover")


@router.post("/jobs/{id}/approve")
def approve_job(control: Controls, number: IncidentId, form: Form) -> Response:
    return _answer_for_job(control, number, ApprovalStatus.GRANTED, form)


@router.post("/jobs/{id}/reject")
def reject_job(control: Controls, number: IncidentId, form: Form) -> Response:
    return _answer_for_job(control, number, ApprovalStatus.REJECTED, form)


@router.post("/rma/{key}/number")
def number_case(control: Controls, key: str, form: Form) -> Response:
    rma_cases.record_number(control, rma_cases.with_key(key), form.get("number", ""))
    return RedirectResponse(link("rma", key), 303)


@router.post("/rma/{key}/close")
def close_case(control: Controls, key: str) -> Response:
    rma_cases.close(control, rma_cases.with_key(key))
    return RedirectResponse(link("rma", key), 303)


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

    def is_done(tx: Transaction) -> bool:
        """A granted approval expires once its repair is over."""
        requests = (it for it in tx.incidents.get(incident_id).approvals if it.id == fields.approval and it.approver)
        return any((it.status is ApprovalStatus.REJECTED) == (answer is ApprovalStatus.REJECTED) for it in requests)

    with _unless_done(control, is_done):
        control.answer(incident_id, answer, fields.comment, fields.approval)
    return redirect(f"/incidents/{incident_id}")


def _answer_for_job(control: Control, number: int, answer: ApprovalStatus, form: Form) -> Response:
    fields = documents.validate(JobAnswerBody, form)
    with _unless_done(control, lambda tx: tx.investigations.get(number).approval is answer):
        control.answer_for_job(number, answer, fields.comment, fields.stage)
    return redirect(f"/jobs/{number}")


@contextmanager
def _unless_done(control: Control, is_done: Callable[[Transaction], bool]) -> Iterator[None]:
    """A double tap, or two people who want the same, is no error."""
    try:
        yield
    except StateConflict:
        with control.store.reading() as tx:
            if not is_done(tx):
                raise


def _back_to(place: ScopeBody) -> Response:
    return RedirectResponse(link("nodes", place.node), 303) if place.node else redirect("/")
