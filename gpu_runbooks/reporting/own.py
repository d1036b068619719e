"""Reads one of the runner's incidents as a case: when it began, how it ended, and what it stopped."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ansible_collections.gpu.runbooks.plugins.module_utils.base.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.finding import MITIGATIONS, Verdict

from ..engine.incident import Ending, State
from ..intake.signal import Fault, Runbook
from ..store.past import Outline, Played
from . import phases
from .case import Case, Outcome, StoppedJob

_WITHOUT_ACTION: dict[str, Outcome] = {Ending.JOINED: Outcome.JOINED, Reason.CHECK_MODE.value: Outcome.OBSERVED}
_HANDLED = (Outcome.RESOLVED, Outcome.OPEN, Outcome.CANCELLED)
_FAULTY: str = Verdict.FAULTY.value
_UNREACHABLE: str = Reason.UNREACHABLE.value


def case_of(incident: Outline, usual_gpus: int) -> Case:
    attempts, began_at = incident.attempts, _beginning(incident)
    start = start_of(incident)
    outcome, end = _ending(incident)
    end, is_handled = max(end, incident.opened_at), outcome in _HANDLED
    gpus = max([it.gpu_count or 0 for it in attempts], default=0) or usual_gpus
    was_out = is_handled and any(map(_shows_it_out, attempts))
    is_faulty = was_out or incident.confirmed_at is not None or any(it.verdict == _FAULTY for it in attempts)
    return Case(
        incident.node,
        _fault(incident),
        outcome,
        start,
        end,
        gpus,
        is_failure=is_handled and is_faulty,
        was_out=was_out,
        jobs=_stopped_jobs(incident, start, gpus, was_out) if is_handled else (),
        id=incident.id,
        state=incident.state,
        reason=incident.reason or None,
        phases=phases.split(incident, began_at, end) if outcome is Outcome.RESOLVED else None,
        signals=len(incident.signals),
        needed_a_person=incident.needed_a_person or incident.state in (State.HELD, State.CANCELLED),
        was_on_probation=any(it.on_probation for it in attempts[:1]),
    )


def start_of(incident: Outline) -> float:
    began_at = _beginning(incident)
    return incident.opened_at if began_at is None else began_at


def _beginning(incident: Outline) -> float | None:
    """An alert that has been firing since an earlier incident must not date this one back into that."""
    dates = [it.started_at for it in incident.signals if it.started_at and not it.is_related]
    dates += [it.began_at for it in incident.attempts if it.began_at]
    return min(max(min(dates), incident.earlier_end or 0), incident.opened_at) if dates else None


def _ending(incident: Outline) -> tuple[Outcome, float]:
    if incident.returned_at:
        return Outcome.CANCELLED if incident.has_left else Outcome.RESOLVED, incident.returned_at
    if incident.ended_at is None or incident.is_out or incident.state in (State.OPEN, State.WAITING, State.HELD):
        return Outcome.OPEN, math.inf
    if incident.state == State.NO_ACTION:
        return _WITHOUT_ACTION.get(incident.reason, Outcome.FALSE_ALARM), incident.ended_at
    # Whoever lifts our fence has put the node back in service.
    if incident.state == State.CANCELLED and incident.reason != Reason.FENCE_LIFTED.value:
        # One that was held first has kept the time of its hold as its end.
        return Outcome.CANCELLED, max(incident.ended_at, incident.cancelled_at or 0)
    return Outcome.RESOLVED, incident.ended_at


def _fault(incident: Outline) -> str | None:
    """What the node showed, or else what was reported."""
    for attempt in incident.attempts:
        if attempt.check:
            return attempt.check if attempt.code is None else f"{attempt.check} {attempt.code}"
        if attempt.node_is_down or attempt.reason == _UNREACHABLE:
            return _UNREACHABLE
    for signal in incident.signals:
        if not signal.is_related and (signal.fault or signal.xid):
            return f"{signal.fault or Fault.XID} {signal.xid}" if signal.xid else signal.fault
    return None


def _shows_it_out(attempt: Played) -> bool:
    if attempt.node_is_down or attempt.has_lost_gpu or attempt.fenced_by_other:
        return True
    is_real = not attempt.is_dry and attempt.runbook not in MITIGATIONS
    return is_real and bool(attempt.fenced or attempt.acted or "fence" in attempt.phases)


def _stopped_jobs(incident: Outline, start: float, gpus: int, was_out: bool) -> Sequence[StoppedJob]:
    """A job that hangs is lost from the start, and a sound one only once the repair has pushed it off the node."""
    stopped: dict[tuple[str, ...], StoppedJob] = {}
    # A held node's jobs go elsewhere, so they are not charged for the hold.
    end = incident.ended_at or math.inf
    has_stalled = any(it.fault == Fault.JOB_STALL for it in incident.signals)
    for attempt in incident.attempts:
        all_hang = has_stalled or attempt.node_is_down or attempt.runbook == Runbook.RESTART_JOB
        clears_the_node = attempt.acted and not attempt.is_dry and attempt.runbook not in MITIGATIONS
        for job in attempt.jobs or ():
            nodes = max(job["nodes"], 1)
            # The node's own GPUs are charged already.
            if nodes == 1 and was_out:
                continue
            its_gpus = job["gpus"] or nodes * gpus
            is_on_the_gpu = job["key"] in (attempt.hung_work or ()) or its_gpus >= nodes * gpus
            hangs = all_hang or job["is_ending"] or (attempt.has_lost_gpu and is_on_the_gpu)
            if hangs or clears_the_node:
                key = (job["id"], job["node_list"] or incident.node)
                since = start if hangs else attempt.started_at
                stopped.setdefault(key, StoppedJob(key, its_gpus, min(its_gpus / nodes, gpus), since, end))
    return list(stopped.values())
