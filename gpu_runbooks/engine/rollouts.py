"""Rolls a change through nodes: the free ones first, and the busy ones as they come free."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from pydantic import BaseModel, ConfigDict, Field

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import expand_hostlist

from ..errors import BadInput, StateConflict
from ..inventory.hosts import Inventory
from ..model.incident import BlockReason
from ..model.order import Order, Rollout, RolloutNode, RolloutState, Turn, Variables
from ..model.signal import Runbook
from ..settings import Settings
from ..store.audit import Notification, Tier
from ..store.database import Transaction
from . import messages, orders
from .admission import Admission
from .control import Control
from .survey import Survey

# A repair is urgent and a change is not, so a rollout outwaits a job that a repair would page for.
_DRAIN_DEADLINE = 30 * 86400


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    change: str = Field(max_length=60, description="One of `changes` in the settings.")
    nodes: str = Field(min_length=1, max_length=10_000, description="An inventory group, or nodes as in gpu[01-04,07].")
    max_nodes: int = Field(1, ge=1, le=1000, description="How many are changed at a time, after the canary.")


def start(control: Control, inventory: Inventory, request: Request) -> Rollout:
    variables, nodes = _variables(control.settings, request.change), _nodes(inventory, request.nodes.strip())
    for node in nodes:
        orders.require_mode(control.settings, inventory, node, Runbook.MAINTAIN)
    with control.store.writing() as tx:
        for other in tx.rollouts.unfinished():
            theirs = {it.node for it in other.nodes}
            if (other.change, other.max_nodes, theirs) == (request.change, request.max_nodes, set(nodes)):
                return other
            if not theirs.isdisjoint(nodes):
                raise StateConflict(f"rollout {other.id} of {other.change} has some of these nodes. Cancel it first.")
        number = tx.rollouts.add(request.change, variables, request.max_nodes, control.actor, nodes)
        said = f"rollout {number}: {request.change} on {messages.names(nodes)}"
        tx.audit.record("rollout_started", said, actor=control.actor)
        return tx.rollouts.get(number)


def resume(control: Control, number: int) -> Rollout:
    """Tries the failed and the skipped nodes again, with the change as the settings have it now, and a new canary."""
    with control.store.writing() as tx:
        rollout = tx.rollouts.get(number)
        if rollout.ended_at:
            raise StateConflict(f"rollout {number} is {rollout.state}. Start another: it skips the changed nodes.")
        if rollout.state is RolloutState.STOPPED:
            variables = _variables(control.settings, rollout.change)
            tx.rollouts.change(
                number, state=RolloutState.RUNNING, message="", variables=variables, has_passed_canary=False
            )
            tx.rollouts.repeat(number, (Turn.FAILED, Turn.SKIPPED))
            for it in rollout.at(Turn.STARTED):
                incident = tx.incidents.get(it.incident or 0)
                if incident.active_order and not incident.running:
                    tx.incidents.set_order(incident, replace(incident.active_order, variables=variables))
            tx.audit.record("rollout_resumed", f"rollout {number}", actor=control.actor)
            tx.incidents.wake([BlockReason.ROLLOUT_WAITS])
        return tx.rollouts.get(number)


def cancel(control: Control, number: int) -> Rollout:
    """A node that is being changed is finished. One that is still draining stays fenced."""
    with control.store.writing() as tx:
        rollout = tx.rollouts.get(number)
        if rollout.state is RolloutState.DONE:
            raise StateConflict(f"rollout {number} is done already")
        if not rollout.ended_at:
            message = f"{control.actor} has cancelled it."
            tx.rollouts.change(number, state=RolloutState.CANCELLED, message=message, ended_at=tx.now)
            tx.audit.record("rollout_cancelled", f"rollout {number}", actor=control.actor)
    for it in rollout.at(Turn.STARTED):
        with suppress(StateConflict):
            control.cancel(it.incident or 0, f"rollout {number} was cancelled")
    with control.store.reading() as tx:
        return tx.rollouts.get(number)


def advance(tx: Transaction, settings: Settings, inventory: Inventory, survey: Survey) -> None:
    known = set(inventory.nodes)
    for rollout in tx.rollouts.unfinished():
        if rollout.state is not RolloutState.RUNNING:
            continue
        for it in rollout.at(Turn.PENDING):
            if it.node not in known:
                it.turn = Turn.SKIPPED
                tx.rollouts.change_node(rollout.id, it.node, turn=it.turn, message="It has left the inventory.")
        if not (rollout.at(Turn.PENDING) or rollout.at(Turn.STARTED)):
            _finish(tx, rollout)
        elif not survey.errors:
            for it in _next_nodes(rollout, _available(tx, Admission(tx, settings, inventory), rollout, survey), survey):
                order = Order(
                    Runbook.MAINTAIN, rollout.actor, f"rollout of {rollout.change}", rollout.variables, rollout.id
                )
                tx.rollouts.change_node(
                    rollout.id, it.node, turn=Turn.STARTED, incident=orders.give(tx, it.node, order)
                )


def _available(tx: Transaction, admission: Admission, rollout: Rollout, survey: Survey) -> list[RolloutNode]:
    """The pending nodes that nothing else has. One that this rollout has left held comes first."""
    unresolved = {it.node: it for it in tx.counts.unresolved()}
    left_held, in_service = [], []
    for it in (it for it in rollout.at(Turn.PENDING) if not admission.pause_of(it.node)):
        if it.node not in unresolved:
            in_service += [it] * (it.node not in survey.out)
        elif unresolved[it.node].id == it.incident:
            incident = tx.incidents.get(unresolved[it.node].id)
            is_ours = incident.order and incident.order.rollout == rollout.id
            left_held += [it] * bool(is_ours and incident.ended_at and not incident.running)
    return [*left_held, *in_service]


def _next_nodes(rollout: Rollout, available: Sequence[RolloutNode], survey: Survey) -> list[RolloutNode]:
    """A scheduler gives a free node its next job at once, so some busy ones are drained, but only after the free."""
    limit, started = rollout.nodes_at_once, rollout.at(Turn.STARTED)
    draining = sum(it.node in survey.busy for it in started)
    free = [it for it in available if it.node not in survey.busy]
    if free or (len(started) > draining and not rollout.has_passed_canary):
        return free[: max(min(limit + draining, 2 * limit) - len(started), 0)]
    return list(available[: max(min(limit - draining, 2 * limit - len(started)), 0)])


def _finish(tx: Transaction, rollout: Rollout) -> None:
    skipped = [it.node for it in rollout.nodes if it.turn is not Turn.CHANGED]
    message = f"{len(rollout.at(Turn.CHANGED))} of {len(rollout.nodes)} nodes have the change."
    message += f" Not changed: {messages.names(skipped)}." * bool(skipped)
    tx.rollouts.change(rollout.id, state=RolloutState.DONE, message=message, ended_at=tx.now)
    tx.audit.record("rollout_done", f"rollout {rollout.id}: {message}")
    title = f"Rollout {rollout.id} of {rollout.change} is done"
    tx.outbox.add(Notification(f"{title} {rollout.started_at}", Tier.NOTIFY, title, message))


def _variables(settings: Settings, name: str) -> Variables:
    if name not in settings.changes:
        raise BadInput(
            f"change: the settings have no {name!r} under `changes`; they have {', '.join(settings.changes) or 'none'}"
        )
    change = settings.changes[name]
    if not settings.awx and (missing := next((it for it in change.tasks if not it.is_file()), None)):
        raise BadInput(f"changes.{name}.tasks: there is no file {missing}")
    return {
        "runbook_change": name,
        "runbook_tasks": list(map(str, change.tasks)),
        "runbook_then": change.then,
        **({"runbook_driver_version": change.driver_version} if change.driver_version else {}),
        "runbook_drain_policy": "wait",
        "runbook_drain_deadline": _DRAIN_DEADLINE,
    }


def _nodes(inventory: Inventory, given: str) -> list[str]:
    if given not in inventory.groups:
        try:
            names = list(islice(expand_hostlist(given), 2 * len(inventory.nodes)))
        except (ValueError, RecursionError):
            raise BadInput("nodes: expected an inventory group, or nodes as in gpu[01-04,07]") from None
        nodes = list(dict.fromkeys(map(inventory.resolve, names)))
    else:
        nodes = [inventory.resolve(it) for it in inventory.nodes if given == "all" or given in inventory.groups_of(it)]
    if not nodes:
        raise BadInput(f"nodes: {given[:80]!r} names no GPU node")
    return nodes
