"""The API's routes: for signals and reading with any valid token, and for control by a named approver."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import timedelta
from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from .. import documents
from ..engine import correlation, escalation, job_intake, messages, views
from ..engine.control import Control, parse_until, scope_of
from ..errors import BadInput
from ..intake import body
from ..model import job_views
from ..model.approval import ApprovalStatus
from ..model.incident import State
from ..store.tables import MAX_ID
from .auth import AnyCaller, Approver, Caller, Document, Fields, IncidentId, SendersSecret, Shared, takes
from .context import Context

Limit = Annotated[int, Query(ge=1, le=10_000, description="Return at most this many, the latest.")]
Before = Annotated[int | None, Query(ge=1, le=MAX_ID, description="Only those with a lower id, for the next page.")]
Node = Annotated[str | None, Query(pattern=r"^[\w.-]+$", description="Only this node's, by its inventory name.")]
DefaultNode = Annotated[str | None, Query(max_length=300, description="For a body that names no node.")]
Endpoint = Callable[..., Any]

_SKIPS_SHOWN = 100
_ALERT = {"status": "firing", "labels": {"alertname": "GpuXid", "Hostname": "gpu01", "err_code": "119"}}
_EVENT = {"nodeName": "gpu01", "componentClass": "GPU", "checkName": "SysLogsXIDError", "isFatal": True}
_STATES = {"component": "accelerator-nvidia-error-xid", "states": [{"health": "Unhealthy", "reason": "XID 119"}]}

signal_router = APIRouter(tags=["Signals"])
router = APIRouter(tags=["Reading"])
control_router = APIRouter(tags=["Deciding"])


class Incidents(TypedDict):
    incidents: list[views.IncidentView]


class Details(TypedDict):
    incidents: list[views.DetailView]


class Jobs(TypedDict):
    jobs: list[dict[str, Any]]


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


@router.get("/jobs", summary="List the investigations of jobs, oldest first")
def jobs(context: Shared, _: AnyCaller, limit: Limit = 100, before: Before = None) -> Jobs:
    with context.store.reading() as tx:
        return {"jobs": list(map(job_views.investigation, tx.investigations.latest(limit, before)))}


@router.get("/jobs/{id}", summary="Show one investigation of a job")
def job(context: Shared, _: AnyCaller, number: IncidentId) -> Jobs:
    with context.store.reading() as tx:
        return {"jobs": [job_views.investigation(tx.investigations.get(number))]}


@router.get(
    "/status", summary="Show the mode, the nodes out of service, pauses, budgets, breakers and requests for approval"
)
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


class JobAnswerBody(CommentBody):
    stage: str = Field("", max_length=20, description="The stage whose request was read. No other is answered.")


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
    return _answer(control, incident_id, ApprovalStatus.GRANTED, fields)


@control_router.post(
    "/incidents/{id}/reject",
    summary="Reject an incident's request; the node stays fenced",
    openapi_extra=takes(AnswerBody),
)
def reject(control: Controls, incident_id: IncidentId, fields: Fields) -> Incidents:
    return _answer(control, incident_id, ApprovalStatus.REJECTED, fields)


def _answer(control: Control, incident_id: int, status: ApprovalStatus, fields: Fields) -> Incidents:
    body = documents.validate(AnswerBody, fields)
    return {"incidents": [views.incident(control.answer(incident_id, status, body.comment, body.approval))]}


@control_router.post(
    "/incidents/{id}/cancel", summary="End an incident; its fence stays", openapi_extra=takes(AnswerBody)
)
def cancel(control: Controls, incident_id: IncidentId, fields: Fields) -> Incidents:
    body = documents.validate(AnswerBody, fields)
    return {"incidents": [views.incident(control.cancel(incident_id, body.comment, body.approval))]}


@control_router.post(
    "/incidents/{id}/retry",
    summary="Have a held incident go on; this takes a rejection back",
    openapi_extra=takes(CommentBody),
)
def retry(control: Controls, incident_id: IncidentId, fields: Fields) -> Incidents:
    return {"incidents": [views.incident(control.retry(incident_id, documents.validate(CommentBody, fields).comment))]}


@control_router.post("/jobs/{id}/approve", summary="Grant a job's requeue or test", openapi_extra=takes(JobAnswerBody))
def approve_job(control: Controls, number: IncidentId, fields: Fields) -> Jobs:
    return _answer_for_job(control, number, ApprovalStatus.GRANTED, fields)


@control_router.post("/jobs/{id}/reject", summary="Reject a job's requeue or test", openapi_extra=takes(JobAnswerBody))
def reject_job(control: Controls, number: IncidentId, fields: Fields) -> Jobs:
    return _answer_for_job(control, number, ApprovalStatus.REJECTED, fields)


def _answer_for_job(control: Control, number: int, status: ApprovalStatus, fields: Fields) -> Jobs:
    body = documents.validate(JobAnswerBody, fields)
    return {"jobs": [job_views.investigation(control.answer_for_job(number, status, body.comment, body.stage))]}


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


class Joined(TypedDict):
    id: int
    node: str


class JoinedJob(TypedDict):
    id: int
    job: str


class Skip(TypedDict):
    reason: str


class Accepted(TypedDict):
    stored: int
    duplicates: int
    incidents: list[Joined]
    jobs: list[JoinedJob]
    skipped: list[Skip]
    # What a payload has asked for that it cannot have, or only for a faulty node.
    not_heeded: list[Skip]


class AccessToken(TypedDict):
    access_token: str
    token_type: str
    expires_in: int


def _route(path: str, summary: str, example: Any) -> Callable[[Endpoint], Endpoint]:
    """Every route accepts every format. The separate paths only make a sender's configuration easier to read."""
    described = {"required": True, "content": {"application/json": {"schema": {"examples": [example]}}}}
    return signal_router.post(path, status_code=202, summary=summary, openapi_extra={"requestBody": described})


@_route("/gpud", "Take the states of one node's gpud", [_STATES])
@_route("/diagnoses", "Take one diagnosis payload, or a list", {"node": "gpu01", "fault": "xid", "xid": 119})
@_route("/alertmanager", "Take an Alertmanager or Grafana webhook body", {"alerts": [_ALERT]})
def receive(context: Shared, caller: AnyCaller, document: Document, node: DefaultNode = None) -> Accepted:
    intake = body.take(document, context.inventory, context.settings.node_labels, node)
    accepted = _store(context, caller, intake)
    if intake.is_bad and not (intake.signals or intake.jobs):
        raise BadInput(_refusals(intake))
    return accepted


@_route("/nvsentinel", "Take NVSentinel health events", _EVENT)
def receive_events(context: Shared, caller: AnyCaller, document: Document) -> Accepted:
    """Unusable events are accepted too, because NVSentinel's exporter would retry them forever."""
    return _store(context, caller, body.take(document, context.inventory, context.settings.node_labels))


@signal_router.post(
    "/token", summary="OAuth token endpoint for NVSentinel's exporter; the secret is the sender's token"
)
def token(secret: SendersSecret, response: Response) -> AccessToken:
    response.headers["Cache-Control"] = "no-store"
    return {"access_token": secret, "token_type": "Bearer", "expires_in": 3600}


def _store(context: Context, caller: Caller, intake: body.Intake) -> Accepted:
    """Stores the signals and answers at once; the workers do the rest."""
    receipt, of_jobs, refusals = correlation.Receipt(), job_intake.JobReceipt(), _refusals(intake)
    if intake.signals or intake.jobs or refusals:
        quiet = timedelta(seconds=context.settings.service.repeat_quiet)
        with context.store.writing() as tx:
            receipt = correlation.receive(tx, list(zip(intake.signals, intake.keys, strict=True)), caller.name, quiet)
            if intake.jobs:
                of_jobs = job_intake.receive(tx, intake.jobs, caller.name, context.settings.jobs)
            if refusals:
                tx.audit.record("signal_refused", refusals, actor=caller.name)
        context.nudged.set()
    context.signals.update(stored=receipt.stored, duplicate=receipt.duplicates, skipped=len(intake.skipped))
    reasons = [*(entry.reason for entry in intake.skipped), *map(messages.mute, receipt.mutes), *of_jobs.refusals]
    return {
        "stored": receipt.stored + len(of_jobs.investigations),
        "duplicates": receipt.duplicates,
        "incidents": [{"id": incident, "node": name} for name, incident in receipt.incidents.items()],
        "jobs": [{"id": number, "job": job} for job, number in of_jobs.investigations.items()],
        "skipped": [{"reason": reason} for reason in reasons[:_SKIPS_SHOWN]],
        "not_heeded": [
            {"reason": it} for it in islice(filter(None, map(escalation.caveat, intake.signals)), _SKIPS_SHOWN)
        ],
    }


def _refusals(intake: body.Intake) -> str:
    reasons = [entry.reason for entry in intake.skipped if entry.is_bad]
    return "; ".join(reasons[:3]) + (f"; and {len(reasons) - 3} more" if len(reasons) > 3 else "")
