"""An approver's order: one runbook on one node, whether the node has a fault or not."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ansible_collections.gpu.runbooks.plugins.module_utils.model.marker import printable
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.runbooks import is_site_runbook

from ..errors import BadInput, StateConflict
from ..inventory.hosts import Inventory
from ..model.incident import Incident, State
from ..model.order import Order, Variables
from ..model.signal import Given, GpuName, Runbook, Signal
from ..settings import Mode, Settings
from ..store.database import Transaction
from . import correlation, messages, transitions
from .approvals import ModePolicy

RUNBOOKS = [it for it in Runbook if it is not Runbook.MAINTAIN]
# These choose their own runbook, so they go the way of any signal, and approve nothing.
_AS_SIGNALS = (Runbook.INVESTIGATE, Runbook.REMEDIATE)


def _known(runbook: str) -> str:
    name = runbook.strip().replace("-", "_")
    if name not in RUNBOOKS and not is_site_runbook(name):
        raise ValueError(f"expected one of {', '.join(RUNBOOKS)}, or a site_ runbook. For maintain, start a rollout")
    return name


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    node: str = Field(max_length=300)
    runbook: Annotated[str, Field(max_length=60), AfterValidator(_known)]
    reason: str = Field("", max_length=1000, description="It shows in the scheduler. quarantine needs one.")
    gpu: Annotated[GpuName | None, Given] = None
    job: Annotated[Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_./+-]*$", max_length=317)] | None, Given] = (
        None
    )
    take_over: bool = Field(False, description="Take over someone else's drain.")
    force: bool = Field(False, description="For return_to_service: accept a missing part, or a board with a case.")
    lift: bool = Field(False, description="For power_cap: give the earlier power limit back.")
    seen: str | None = Field(None, max_length=60, description="Refuse unless this is still its `standing`.")

    @property
    def variables(self) -> Variables:
        given = {"gpu": self.gpu, "job": self.job, "take_over": self.take_over, "force": self.force, "lift": self.lift}
        deep = {"health_check_deep": True} if self.runbook == Runbook.HEALTH_CHECK else {}
        return {**{f"runbook_{name}": value for name, value in given.items() if value}, **deep}


def standing(incident: Incident | None) -> str:
    """A version of the node's state, by which a stale order is refused. A new incident, end or order changes it."""
    if incident is None or not incident.is_unresolved:
        return f"{incident.id if incident else 0}.clear"
    ending = len(incident.repairs) if incident.ended_at else "open"
    return f"{incident.id}.{ending}.{incident.order.after if incident.order else ''}"


def receive(tx: Transaction, settings: Settings, inventory: Inventory, request: Request, actor: str) -> int:
    """Gives the incident that carries the order out."""
    node, runbook, reason = inventory.resolve(request.node), request.runbook, " ".join(request.reason.split())
    if runbook == Runbook.QUARANTINE and not reason:
        raise BadInput("reason: say why the node is taken out, for whoever finds it")
    if request.force and runbook != Runbook.RETURN_TO_SERVICE:
        raise BadInput("force: it is only for return_to_service. Any other order runs on a healthy node without it.")
    if runbook == Runbook.RESTART_JOB and not request.job:
        raise BadInput("job: name the job to restart")
    order, incident = Order(runbook, actor, reason, request.variables), tx.incidents.current_or_latest(node)
    is_stale = request.seen not in (None, standing(incident))
    if incident and _is_repeat(incident, order, is_stale=is_stale):
        if incident.state is State.WAITING:
            tx.incidents.change(incident.id, wake_at=tx.now)
        return incident.id
    if is_stale:
        now = f"Incident {incident.id} is {incident.state}: {incident.message}" if incident else "It has no incident."
        raise StateConflict(f"{node} has changed since you looked, so nothing was ordered. {now}")
    if runbook != Runbook.INVESTIGATE:
        require_mode(settings, inventory, node, runbook)
    if runbook not in _AS_SIGNALS:
        return give(tx, node, order)
    signal = Signal(node=node, gpu=request.gpu, runbook=Runbook(runbook), detail=reason)
    number = correlation.receive(tx, [(signal, None)], actor).incidents[node]
    _audit(tx, number, node, order)
    return number


def _is_repeat(incident: Incident, order: Order, *, is_stale: bool) -> bool:
    """Whether this order is in progress already. If it comes from an outdated page, a finished one counts too."""
    if order.runbook in _AS_SIGNALS:
        return is_stale and not incident.ended_at and any(it.runbook == order.runbook for it in incident.signals[-1:])
    earlier = incident.order if is_stale and not incident.returned_at else incident.active_order
    return earlier is not None and replace(earlier, by=order.by, after=0, is_done=False) == order


def _audit(tx: Transaction, incident_id: int, node: str, order: Order) -> None:
    detail = messages.with_comment(order.runbook, order.reason)
    tx.audit.record("ordered", detail, incident_id, node, actor=order.by)


def require_mode(settings: Settings, inventory: Inventory, node: str, runbook: str) -> None:
    if ModePolicy(settings, inventory).mode(node, runbook) is Mode.OBSERVE:
        raise StateConflict(f"{runbook} is in observe mode on {node}, so nothing would be changed. Set `mode` first.")


def give(tx: Transaction, node: str, order: Order) -> int:
    incident = tx.incidents.current(node) or tx.incidents.get(tx.incidents.open(node))
    is_busy = incident.running or incident.active_order or (incident.cancelled_by and not incident.ended_at)
    if is_busy and order.runbook != Runbook.QUARANTINE:
        what = (incident.active_order or incident.attempts[-1]).runbook
        raise StateConflict(f"incident {incident.id} is running {what} on {node}. Wait for it, or cancel it first.")
    transitions.end_order(tx, incident, f"{order.by} has ordered {order.runbook} instead.", is_cancelled=True)
    transitions.withdraw_request(tx, incident)
    tx.incidents.set_order(incident, replace(order, after=len(incident.attempts)))
    cleared = dict.fromkeys(("ended_at", "returned_at", "wake_at", "cancelled_by", "muted_until"))
    # An order is no sign of a common failure, so no repair waits for its inspection.
    begun = {"state": State.OPEN, "listens_to": node, "examined_at": incident.examined_at or tx.now}
    tx.incidents.change(incident.id, reason="", message="", **cleared, **begun)
    _audit(tx, incident.id, node, order)
    return incident.id


def variables_of(order: Order, since_order: Incident) -> Variables:
    """A node that is well needs force. That is given only until a run may have acted, so that none acts twice."""
    has_acted = any(
        it.is_past_the_drain or (it.reason is Reason.INTERRUPTED and it.grant.acts) for it in since_order.repairs
    )
    is_well = since_order.diagnosis is not None and not since_order.has_faults
    is_forced = is_well and not has_acted and order.runbook not in (Runbook.RETURN_TO_SERVICE, Runbook.RESTART_JOB)
    variables: Variables = {"runbook_force": is_forced or order.runbook == Runbook.QUARANTINE}
    # A deep test knows its own fence by the usual reason, and a return keeps the reason that it finds.
    if order.runbook not in (Runbook.HEALTH_CHECK, Runbook.RETURN_TO_SERVICE):
        variables["runbook_reason"] = printable(messages.with_comment(order.by, order.reason))
    return variables | order.variables
