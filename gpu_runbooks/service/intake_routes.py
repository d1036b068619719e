"""The routes that receive signals. Each stores them and answers at once; the workers do the rest."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from typing_extensions import TypedDict

from ..engine import correlation, messages
from ..errors import BadInput
from ..intake import body
from .auth import AnyCaller, Caller, Document, SendersSecret, Shared
from .context import Context

_SKIPS_SHOWN = 100
_ALERT = {"status": "firing", "labels": {"alertname": "GpuXid", "Hostname": "gpu01", "err_code": "119"}}
_EVENT = {"nodeName": "gpu01", "componentClass": "GPU", "checkName": "SysLogsXIDError", "isFatal": True}
_STATES = {"component": "accelerator-nvidia-error-xid", "states": [{"health": "Unhealthy", "reason": "XID 119"}]}

Endpoint = Callable[..., Any]


class Joined(TypedDict):
    id: int
    node: str


class Skip(TypedDict):
    reason: str


class Accepted(TypedDict):
    stored: int
    duplicates: int
    incidents: list[Joined]
    skipped: list[Skip]


class AccessToken(TypedDict):
    access_token: str
    token_type: str
    expires_in: int


Node = Annotated[str | None, Query(max_length=300, description="For a body that names no node.")]

router = APIRouter(tags=["Signals"])


def _route(path: str, summary: str, example: Any) -> Callable[[Endpoint], Endpoint]:
    """Every route accepts every format. The separate paths only make a sender's configuration easier to read."""
    described = {"required": True, "content": {"application/json": {"schema": {"examples": [example]}}}}
    return router.post(path, status_code=202, summary=summary, openapi_extra={"requestBody": described})


@_route("/gpud", "Take the states of one node's gpud", [_STATES])
@_route("/diagnoses", "Take one diagnosis payload, or a list", {"node": "gpu01", "fault": "xid", "xid": 119})
@_route("/alertmanager", "Take an Alertmanager or Grafana webhook body", {"alerts": [_ALERT]})
def receive(context: Shared, caller: AnyCaller, document: Document, node: Node = None) -> Accepted:
    intake = body.take(document, context.inventory, context.settings.node_labels, node)
    accepted = _store(context, caller, intake)
    if intake.is_bad and not intake.signals:
        raise BadInput(_refusals(intake))
    return accepted


@_route("/nvsentinel", "Take NVSentinel health events", _EVENT)
def receive_events(context: Shared, caller: AnyCaller, document: Document) -> Accepted:
    """Unusable events are accepted too, because NVSentinel's exporter would retry them forever."""
    return _store(context, caller, body.take(document, context.inventory, context.settings.node_labels))


@router.post("/token", summary="OAuth token endpoint for NVSentinel's exporter; the secret is the sender's token")
def token(secret: SendersSecret, response: Response) -> AccessToken:
    response.headers["Cache-Control"] = "no-store"
    return {"access_token": secret, "token_type": "Bearer", "expires_in": 3600}


def _store(context: Context, caller: Caller, intake: body.Intake) -> Accepted:
    receipt, refusals = correlation.Receipt(), _refusals(intake)
    if intake.signals or refusals:
        quiet = timedelta(seconds=context.settings.service.repeat_quiet)
        with context.store.writing() as tx:
            receipt = correlation.receive(tx, list(zip(intake.signals, intake.keys, strict=True)), caller.name, quiet)
            if refusals:
                tx.audit.record("signal_refused", refusals, actor=caller.name)
        context.nudged.set()
    context.signals.update(stored=receipt.stored, duplicate=receipt.duplicates, skipped=len(intake.skipped))
    reasons = [*(entry.reason for entry in intake.skipped), *map(messages.mute, receipt.mutes)]
    return {
        "stored": receipt.stored,
        "duplicates": receipt.duplicates,
        "incidents": [{"id": incident, "node": name} for name, incident in receipt.incidents.items()],
        "skipped": [{"reason": reason} for reason in reasons[:_SKIPS_SHOWN]],
    }


def _refusals(intake: body.Intake) -> str:
    reasons = [entry.reason for entry in intake.skipped if entry.is_bad]
    return "; ".join(reasons[:3]) + (f"; and {len(reasons) - 3} more" if len(reasons) > 3 else "")
