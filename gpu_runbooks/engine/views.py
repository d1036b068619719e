"""The JSON documents that both the commands and the API return."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from datetime import datetime
from typing import Any

from typing_extensions import TypedDict

from ..inventory.hosts import Inventory
from ..model.approval import Approval, ApprovalStatus
from ..model.attempt import Attempt
from ..model.incident import Incident, State
from ..model.order import Rollout, RolloutState, Turn
from ..settings import Mode, Settings
from ..store.audit import RUNNER, Entry
from ..store.controls import Pause
from ..store.database import Transaction
from . import next_steps, orders
from .admission import FleetUsage


class ApprovalView(TypedDict):
    id: int
    status: ApprovalStatus
    plan: list[str]
    jobs: list[str]
    evidence: list[str]
    requested_at: str | None
    expires_at: str | None
    answered_at: str | None
    approver: str | None
    comment: str


class NextStepView(TypedDict):
    title: str
    command: str


class IncidentView(TypedDict):
    id: int
    node: str
    state: State
    reason: str
    runbooks: list[str]
    message: str
    began_at: str | None
    opened_at: str | None
    ended_at: str | None
    returned_at: str | None
    phases: dict[str, float]
    approvals: list[ApprovalView]
    next_steps: list[NextStepView]
    standing: str


class DetailView(IncidentView):
    signals: list[dict[str, Any]]
    related_signals: list[dict[str, Any]]
    attempts: list[dict[str, Any]]


class PauseView(TypedDict):
    id: int
    scope: str
    actor: str
    since: str | None
    until: str | None
    comment: str


class Usage(TypedDict):
    used: int
    limit: int


class ScopeView(TypedDict):
    scope: str
    in_repair: Usage
    out_of_service: Usage
    breaker: Usage
    breaker_open: bool
    tripped_by: list[str]
    trip: int | None


class NodeOutView(TypedDict):
    node: str
    reason: str
    by: str
    since: str | None
    incident: int | None


class RolloutView(TypedDict):
    id: int
    change: str
    state: RolloutState
    message: str
    by: str
    max_nodes: int
    started_at: str | None
    ended_at: str | None
    progress: dict[Turn, int]
    nodes: list[dict[str, Any]]


class StatusView(TypedDict):
    mode: Mode
    nodes_out: list[NodeOutView]
    surveyed_at: str | None
    survey_error: str | None
    pauses: list[PauseView]
    scopes: list[ScopeView]
    awaiting_approval: list[IncidentView]


class EntryView(TypedDict):
    id: int
    at: str | None
    actor: str
    action: str
    detail: str
    incident: int | None
    node: str | None


def incident(it: Incident) -> IncidentView:
    total: Counter[str] = Counter()
    for attempt in it.attempts:
        total.update(attempt.phases)
    return {
        "id": it.id,
        "node": it.node,
        "state": it.state,
        "reason": it.reason,
        "runbooks": it.runbooks,
        "message": it.message,
        "began_at": stamp(it.history.began_at if it.history else None),
        "opened_at": stamp(it.opened_at),
        "ended_at": stamp(it.ended_at),
        "returned_at": stamp(it.returned_at),
        "phases": {phase: round(seconds, 2) for phase, seconds in total.items()},
        "approvals": [_approval(approval) for approval in it.approvals],
        "next_steps": [{"title": step.title, "command": step.command} for step in next_steps.of(it)],
        "standing": orders.standing(it),
    }


def detail(tx: Transaction, it: Incident, *, with_output: bool) -> DetailView:
    return {
        **incident(it),
        "signals": [signal.model_dump(mode="json", exclude_none=True) for signal in it.signals],
        "related_signals": [signal.model_dump(mode="json", exclude_none=True) for signal in it.related],
        "attempts": [_attempt(tx, attempt, with_output) for attempt in it.attempts],
    }


def status(tx: Transaction, settings: Settings, inventory: Inventory) -> StatusView:
    opened, (surveyed_at, survey_error) = tx.breakers.open(), tx.nodes_out.last_survey()
    return {
        "mode": settings.mode,
        "nodes_out": nodes_out(tx),
        "surveyed_at": stamp(surveyed_at),
        "survey_error": survey_error,
        "pauses": [pause(it) for it in tx.pauses.active()],
        "scopes": [
            {
                "scope": load.scope.name,
                "in_repair": {"used": load.in_repair, "limit": load.scope.in_repair},
                "out_of_service": {"used": load.out_of_service, "limit": load.scope.out_of_service},
                "breaker": {"used": load.confirmed, "limit": load.scope.breaker},
                "breaker_open": load.is_tripped,
                "tripped_by": opened[load.scope.name].nodes if load.is_tripped else [],
                "trip": opened[load.scope.name].trip if load.is_tripped else None,
            }
            for load in FleetUsage(tx, settings, inventory).loads()
        ],
        "awaiting_approval": [incident(it) for it in tx.incidents.awaiting_approval()],
    }


def nodes_out(tx: Transaction) -> list[NodeOutView]:
    """What the schedulers have said, and the nodes that incidents have fenced since, or that have no scheduler."""
    surveyed = tx.nodes_out.all()
    ours = {it.node: it for it in reversed(tx.lists.unresolved()) if it.is_out or it.node in surveyed}
    found: list[NodeOutView] = []
    for node in sorted({*surveyed, *ours}):
        out, it = surveyed.get(node), ours.get(node)
        reason, by, since = (
            (out.reason, out.by, out.since) if out else (ours[node].message, RUNNER, ours[node].opened_at)
        )
        if it and by == RUNNER:
            by = it.taken_out_by or by
        found.append(
            {
                "node": node,
                "reason": reason or "under repair",
                "by": by,
                "since": stamp(since),
                "incident": it.id if it else None,
            }
        )
    return found


def rollout(it: Rollout) -> RolloutView:
    turns = Counter(node.turn for node in it.nodes)
    return {
        "id": it.id,
        "change": it.change,
        "state": it.state,
        "message": it.message,
        "by": it.actor,
        "max_nodes": it.max_nodes,
        "started_at": stamp(it.started_at),
        "ended_at": stamp(it.ended_at),
        "progress": {turn: turns[turn] for turn in Turn},
        "nodes": list(map(asdict, it.nodes)),
    }


def pause(it: Pause) -> PauseView:
    return {
        "id": it.id,
        "scope": it.scope,
        "actor": it.actor,
        "since": stamp(it.since),
        "until": stamp(it.until),
        "comment": it.comment,
    }


def entry(it: Entry) -> EntryView:
    return {
        "id": it.id,
        "at": stamp(it.at),
        "actor": it.actor,
        "action": it.action,
        "detail": it.detail,
        "incident": it.incident,
        "node": it.node,
    }


def stamp(moment: datetime | None) -> str | None:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ") if moment else None


def _approval(it: Approval) -> ApprovalView:
    return {
        "id": it.id,
        "status": it.status,
        "plan": it.plan,
        "jobs": [job.plan for job in it.jobs],
        "evidence": it.evidence,
        "requested_at": stamp(it.requested_at),
        "expires_at": stamp(it.expires_at),
        "answered_at": stamp(it.answered_at),
        "approver": it.approver,
        "comment": it.comment,
    }


def _attempt(tx: Transaction, it: Attempt, with_output: bool) -> dict[str, Any]:
    run, (snapshot, output) = it.run.to_dict(), tx.attempts.artifacts(it)
    return {
        "runbook": it.runbook,
        "status": it.reason and it.reason.status.value,
        "reason": it.reason and it.reason.value,
        "message": it.message,
        "started_at": stamp(it.started_at),
        "ended_at": stamp(it.ended_at),
        "phases": it.phases,
        "diagnosis": run["diagnosis"],
        "history": it.history and it.history.model_dump(mode="json"),
        "steps": run["steps"],
        "snapshot": snapshot,
        **({"output": output} if with_output else {}),
    }
