"""Computes an incident's next step as a pure function of what is stored, so that any process can take it over."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis import ladder
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Confidence, Diagnosis, Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason, Status

from ..model.attempt import Attempt
from ..model.incident import SUCCESS_STATES, EndReason, Incident, State
from ..model.order import Order
from ..model.signal import Runbook
from . import escalation

END_STATES = {Status.RECOVERED: State.RECOVERED, Status.MITIGATED: State.MITIGATED, Status.CANCELLED: State.CANCELLED}
_CANNOT_REPAIR = (Reason.DRIVER_BROKEN, Reason.NO_BMC, Reason.NO_PROVIDER)
WAITS = (Status.DRAINING, Status.WAITING, Status.BUSY)
_INTERRUPTIONS_ALLOWED = 3
# Requesting one of these requests no repair. A person or a schedule starts deep tests and burn-ins.
_INSPECTIONS = {Runbook.INVESTIGATE, Runbook.HEALTH_CHECK, Runbook.BURN_IN}


@dataclass(frozen=True)
class Start:
    """Run this runbook, if the approvals and the fleet guards allow it."""

    runbook: str


@dataclass(frozen=True)
class Transition:
    """Move the incident to a waiting or a final state."""

    state: State
    reason: str
    message: str


@dataclass(frozen=True)
class OpenNewIncident:
    """A person has dealt with the held node, so its new signals belong in a new incident."""


@dataclass(frozen=True)
class EndOrder:
    """The order is over, and the incident still has a fault or a signal to deal with."""


NextStep = Start | Transition | OpenNewIncident | EndOrder


def next_step(incident: Incident) -> NextStep:
    """The next step of an incident that is open or due, and has no attempt running."""
    order, last = incident.active_order, next(iter(incident.since_order.attempts[-1:]), None)
    if last is None or last.reason is None or incident.state is State.HELD:
        return Start(Runbook.INVESTIGATE)
    if order and order.runbook == Runbook.QUARANTINE and last.is_inspection and last.reason is Reason.SSH_DOWN:
        return Start(order.runbook)
    # The playbook diagnoses afresh, and the node's ledger keeps it from acting twice.
    has_waited = incident.state is State.WAITING and is_resumable(last)
    if (
        has_waited
        or last.reason is Reason.STOPPED
        or (last.reason is Reason.INTERRUPTED and not _keeps_dying(incident))
    ):
        return _resume(incident, last)
    if last.reason.status in WAITS:
        return _transition(State.WAITING, last)
    if order:
        return _for_order(incident, order, last, last.reason.status)
    step = (
        _after_inspection(incident, last) if last.is_inspection else _after_repair(incident, last, last.reason.status)
    )
    is_over = isinstance(step, Transition) and step.state in SUCCESS_STATES
    return Start(Runbook.INVESTIGATE) if is_over and incident.has_uninspected_signals else step


def _for_order(incident: Incident, order: Order, last: Attempt, status: Status) -> NextStep:
    """An order runs its own runbook and never a stronger one. If that fails, a person decides."""
    if _may_need_repair_first(incident, last):
        return Start(Runbook.INVESTIGATE)
    if last.is_inspection:
        needs_repair = incident.has_faults or incident.is_unreachable
        return EndOrder() if needs_repair and _may_give_way(incident) else Start(order.runbook)
    if status is Status.QUARANTINED or not status.succeeded:
        return _transition(END_STATES.get(status, State.HELD), last)
    if status is not Status.RECOVERED and incident.may_be_fenced:
        return _transition(State.HELD, last)
    if (status is not Status.RECOVERED and incident.has_faults) or incident.has_uninspected_signals:
        return EndOrder()
    return _transition(END_STATES.get(status, State.NO_ACTION), last)


def _may_give_way(incident: Incident) -> bool:
    """A rollout may drain a node for weeks, so until its change begins, a repair comes first."""
    return bool(incident.active_order and incident.active_order.rollout) and not incident.has_begun_change


def _may_need_repair_first(incident: Incident, last: Attempt) -> bool:
    has_met_a_fault = last.reason is Reason.UNREACHABLE or bool(last.run.diagnosis and last.run.diagnosis.faults)
    return _may_give_way(incident) and (
        incident.has_uninspected_signals or (has_met_a_fault and not last.is_inspection)
    )


def is_resumable(last: Attempt) -> bool:
    """Whether the attempt ended in a wait or an outage, so that its runbook is to run again."""
    return last.hit_outage or bool(last.reason and last.reason.status in WAITS)


def only_releases(incident: Incident, runbook: str) -> bool:
    """Whether the node is out of service with no fault left, so that the runbook would only validate and release it."""
    *cut_short, last = _since_inspection(incident)
    seen = [last.run.diagnosis, *(it for attempt in cut_short for it in (attempt.run.diagnosis, attempt.run.remaining))]
    has_no_fault = last.run.diagnosis is not None and not any(it.faults for it in seen if it)
    is_finisher = last.is_inspection and runbook == ladder.finisher(runbook)
    return is_finisher and has_no_fault and incident.was_seen_out_of_service and not incident.active_order


def _since_inspection(incident: Incident) -> Iterator[Attempt]:
    """Newest first: the runs that were cut short, and then the attempt before them."""
    for attempt in reversed(incident.attempts):
        yield attempt
        if attempt.is_inspection or not (attempt.hit_outage or attempt.reason is Reason.STOPPED):
            return


def _resume(incident: Incident, last: Attempt) -> Start:
    """Runs the last runbook again.

    Inspects first if quarantine or an inspection was requested since, SSH was down, or a rollout may have to give way.
    """
    requests = {signal.runbook for signal in incident.signals[last.signals_seen :]}
    is_requested = Runbook.QUARANTINE in requests or _only_inspections(requests)
    if is_requested or last.reason is Reason.SSH_DOWN or _may_need_repair_first(incident, last):
        return Start(Runbook.INVESTIGATE)
    return Start(last.runbook)


def _only_inspections(requests: set[Runbook | None]) -> bool:
    return bool(requests) and requests <= _INSPECTIONS


def _after_inspection(incident: Incident, inspection: Attempt) -> NextStep:
    diagnosis = inspection.run.diagnosis
    requests = {signal.runbook for signal in incident.newest_signals(inspection.signals_seen)}
    only_inspect = _only_inspections(requests)
    if inspection.reason is not Reason.DIAGNOSED or diagnosis is None:
        if escalation.is_quarantined(incident):
            return _transition(State.HELD, incident.repairs[-1])
        runbook = (
            escalation.for_unreachable(incident)
            if inspection.reason is Reason.UNREACHABLE and not only_inspect
            else None
        )
        return Start(runbook) if runbook else _transition(State.HELD, inspection)
    in_service = inspection.run.scheduler_read and not inspection.run.fenced_by_anyone
    if incident.ended_at and in_service and diagnosis.confidence is not Confidence.LOW and _has_changed(incident):
        return OpenNewIncident()
    if escalation.is_quarantined(incident):
        return _transition(State.HELD, incident.repairs[-1])
    runbook = _runbook_for(incident, inspection, diagnosis)
    if slowdown := escalation.slowdown_without_remedy(incident, inspection, runbook):
        return Transition(State.NO_ACTION, EndReason.JOB_SLOWED, f"No runbook would help: {slowdown.summary}.")
    if Runbook.BURN_IN in requests and not runbook:
        advice = f"The runner starts no burn-in: run the playbook burn_in with --limit {incident.node}."
        return Transition(State.HELD, EndReason.NEEDS_A_PERSON, f"{inspection.message} {advice}")
    if runbook and only_inspect:
        return Transition(
            State.HELD,
            EndReason.ONLY_INVESTIGATED,
            f"{inspection.message} Only an inspection was requested, so no repair was run.",
        )
    if runbook and incident.ended_at and not inspection.run.scheduler_read and _was_fenced(incident):
        # Only the scheduler can say whether a person has returned the held node, which calls for a new incident.
        return Transition(State.WAITING, Reason.SCHEDULER_UNAVAILABLE.value, inspection.message)
    return Start(runbook) if runbook else _without_runbook(incident, diagnosis)


def _has_changed(incident: Incident) -> bool:
    """Whether a person seems to have worked on the held node. Being in service shows that only if it was fenced."""
    needs = [it.run.diagnosis and it.run.diagnosis.runbook for it in incident.attempts if it.is_inspection]
    return _was_fenced(incident) or not needs[-1] or needs[-1] not in needs[-2:-1]


def _was_fenced(incident: Incident) -> bool:
    return any(it.run.fenced_by_anyone for it in incident.attempts[:-1])


def _runbook_for(incident: Incident, inspection: Attempt, diagnosis: Diagnosis) -> str | None:
    if diagnosis.faults:
        return escalation.for_fault(incident, inspection, diagnosis)
    # A fence that was placed while the node was down is not in the node's ledger, and someone may have replaced it.
    run = inspection.run
    left_fenced = (run.fenced_by_anyone or not run.scheduler_read) and incident.has_fenced
    finisher = ladder.finisher(
        run.unfinished or (incident.repairs[-1].runbook if left_fenced else run.unfinished_by_fence)
    )
    if finisher and any(signal.runbook is Runbook.QUARANTINE for signal in incident.signals):
        return Runbook.QUARANTINE
    return finisher or escalation.for_degraded(incident, diagnosis)


def _without_runbook(incident: Incident, diagnosis: Diagnosis) -> Transition:
    if diagnosis.verdict is Verdict.UNKNOWN:
        advice = "Nothing was changed; a person should check the node."
        return Transition(
            State.HELD, Reason.COULD_NOT_CHECK.value, f"Health is not proven: {diagnosis.summary}. {advice}"
        )
    if diagnosis.confidence is Confidence.LOW:
        message = f"Nothing was changed: {diagnosis.summary}. A person should decide. {diagnosis.findings[0].advice}"
        return Transition(State.HELD, EndReason.NEEDS_A_PERSON, message.strip())
    if incident.ended_at:
        return Transition(State.HELD, incident.reason, incident.message)
    # "Could not check" has no rule, and confirms nothing.
    confirmed = [it for it in diagnosis.findings if it.verdict is Verdict.DEGRADED and it.rule]
    if confirmed and not incident.repairs:
        message = f"The node stays in service, but {confirmed[0].message}. {confirmed[0].advice}"
        return Transition(State.NO_ACTION, EndReason.DEGRADED, message.strip())
    return _healthy(incident, f"The node needs no repair: {diagnosis.summary}.")


def _after_repair(incident: Incident, repair: Attempt, status: Status) -> NextStep:
    remaining = repair.run.remaining
    if status is Status.RECOVERED and remaining and remaining.runbook == Runbook.POWER_CAP:
        return Start(Runbook.POWER_CAP)
    if status is Status.NO_ACTION:
        return _healthy(incident, "The fault had gone before anything was changed.")
    if status is Status.PLANNED:
        if any(attempt.run.validated and not attempt.grant.is_dry for attempt in incident.repairs):
            return Transition(
                State.RECOVERED, Reason.REPAIRED.value, f"Back in service; {repair.runbook} would run next."
            )
        return Transition(State.NO_ACTION, Reason.CHECK_MODE.value, f"Nothing was changed; {repair.runbook} would run.")
    if repair.reason is Reason.VALIDATED and any(it.run.acted or it.run.resumes for it in incident.repairs):
        return _healthy(incident, repair.message)
    runbook = None if status in END_STATES else _next_rung(incident, repair, status)
    return Start(runbook) if runbook else _transition(END_STATES.get(status, State.HELD), repair)


def _next_rung(incident: Incident, repair: Attempt, status: Status) -> str | None:
    diagnosis = repair.run.remaining or repair.run.diagnosis
    if repair.reason is Reason.BOOT_TIMED_OUT:
        return escalation.for_unreachable(incident)
    if repair.reason is Reason.ACT_UNPROVEN:
        # The node's ledger limits the retries, but that of a dead node cannot be read.
        is_first = sum(it.reason is Reason.ACT_UNPROVEN for it in incident.repairs) == 1
        return escalation.for_unreachable(incident) if repair.run.node_is_down and is_first else None
    if not diagnosis or not diagnosis.faults or repair.runbook in (Runbook.QUARANTINE, Runbook.RMA):
        return None
    if status.climbs or repair.reason is Reason.OTHER_FAULT:
        runbook = escalation.for_fault(incident, repair, diagnosis)
        return None if runbook == repair.tried and status.climbs else runbook
    # A faulty node that cannot be repaired is at least taken out of service.
    return Runbook.QUARANTINE if repair.reason in _CANNOT_REPAIR and not repair.run.fenced else None


def _healthy(incident: Incident, message: str) -> Transition:
    for attempt in reversed(incident.repairs):
        if attempt.reason and attempt.reason.status is Status.MITIGATED:
            return _transition(State.MITIGATED, attempt)
        if attempt.run.acted or attempt.run.validated:
            return Transition(State.RECOVERED, Reason.REPAIRED.value, "Repaired, validated and back in service.")
    return Transition(State.NO_ACTION, Reason.NO_FAULT.value, message)


def _keeps_dying(incident: Incident) -> bool:
    latest = takewhile(lambda attempt: attempt.reason is Reason.INTERRUPTED, reversed(incident.attempts))
    return len(list(latest)) > _INTERRUPTIONS_ALLOWED


def _transition(state: State, attempt: Attempt) -> Transition:
    return Transition(state, attempt.reason.value if attempt.reason else "", attempt.message)
