"""Converts the runner's incidents and imported ones into the report's records. Times are Unix seconds."""

from __future__ import annotations

import gc
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.runbooks import MITIGATIONS

from ...inventory.hosts import Inventory, Names
from ...model.incident import EndReason, PastIncident, State
from ...model.investigation import Investigation
from ...model.signal import Fault, Runbook
from ...settings.sections import Report
from ...store.database import Transaction
from ...store.history import AttemptOutline, IncidentOutline
from ..importer import fault_key
from ..times import DAY, Span, Window

PHASES = (
    "detection",
    "investigation",
    "diagnosis",
    "approval",
    "drain",
    "remediation",
    "validation",
    "waiting",
    "held",
)
# Any other step of a playbook is remediation.
_PHASE_BY_STEP = {
    "investigate": "investigation",
    "scheduler": "investigation",
    "history": "diagnosis",
    "precheck": "diagnosis",
    "fence": "drain",
    "drain": "drain",
    "validate": "validation",
    "release": "validation",
}
_DRAINING, _INTERRUPTED = Reason.JOBS_RUNNING.value, Reason.INTERRUPTED.value
_RECENT = 92 * DAY
_FAULTY: str = Verdict.FAULTY.value
_UNREACHABLE: str = Reason.UNREACHABLE.value


class Outcome(StrEnum):
    RESOLVED = auto()
    OPEN = auto()
    # The incident was closed without the node returning: by an operator, or because the node left the inventory.
    CANCELLED = auto()
    # The fault was found in observe mode, so its end time is unknown.
    OBSERVED = auto()
    FALSE_ALARM = auto()
    # A job stall that another node's incident explains.
    JOINED = auto()


_WITHOUT_ACTION: dict[str, Outcome] = {EndReason.JOINED: Outcome.JOINED, Reason.CHECK_MODE.value: Outcome.OBSERVED}
_HANDLED = (Outcome.RESOLVED, Outcome.OPEN, Outcome.CANCELLED)
COUNTED = frozenset(Outcome) - {Outcome.FALSE_ALARM, Outcome.JOINED}


class StoppedJob(NamedTuple):
    # Identifies the job across all of its nodes.
    key: tuple[str, ...]
    gpus: float
    # The job's GPUs on the incident's node.
    gpus_here: float
    start: float
    # Infinite while the job is still stopped.
    end: float


@dataclass(slots=True, eq=False)
class Record:
    """One incident as the report sees it, whether handled by the runner or imported."""

    node: str
    fault: str | None
    outcome: Outcome
    started_at: float
    # Infinite while the incident is open.
    ended_at: float
    gpus: int
    rack: str | None = None
    # Whether the node was faulty, and whether it was out of service until the incident ended.
    is_failure: bool = True
    was_out: bool = True
    # None where the blast radius is not known.
    jobs: Sequence[StoppedJob] | None = None
    # Imported incidents have none of the following fields.
    id: int | None = None
    state: str | None = None
    reason: str | None = None
    phases: dict[str, float] | None = None
    signals: int | None = None
    needed_a_person: bool | None = None
    was_on_probation: bool = False

    @property
    def seconds(self) -> float:
        return self.ended_at - self.started_at


def record_of(incident: IncidentOutline, usual_gpus: int) -> Record:
    attempts, began_at = incident.attempts, _fault_start(incident)
    start = start_of(incident)
    outcome, end = _outcome_and_end(incident)
    end, is_handled = max(end, incident.opened_at), outcome in _HANDLED
    gpus = max([it.gpu_count or 0 for it in attempts], default=0) or usual_gpus
    was_out = is_handled and any(map(_shows_out_of_service, attempts))
    is_faulty = was_out or incident.confirmed_at is not None or any(it.verdict == _FAULTY for it in attempts)
    return Record(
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
        phases=phase_seconds(incident, began_at, end) if outcome is Outcome.RESOLVED else None,
        signals=len(incident.signals),
        needed_a_person=incident.needed_a_person or incident.state in (State.HELD, State.CANCELLED),
        was_on_probation=any(it.on_probation for it in attempts[:1]),
    )


def phase_seconds(incident: IncidentOutline, began_at: float | None, resolved_at: float) -> dict[str, float]:
    """Return the seconds that the incident spent in each phase. `detection` needs the fault's start time."""
    seconds: dict[str, float] = defaultdict(float)
    if began_at is not None:
        seconds["detection"] = incident.opened_at - began_at
    clock, reason = incident.opened_at, None
    worked_until = max(clock, min(incident.ended_at or resolved_at, resolved_at))
    for attempt in incident.attempts:
        # Inspections of a held node count as time held.
        if attempt.started_at > worked_until:
            break
        start = max(clock, attempt.started_at)
        _add_gap(seconds, incident, clock, start, reason)
        clock, reason = max(start, min(attempt.ended_at or start, worked_until)), attempt.reason
        _add_attempt(seconds, attempt, clock - start)
    _add_gap(seconds, incident, clock, worked_until, reason)
    if resolved_at > worked_until:
        seconds["held"] += resolved_at - worked_until
    return seconds


def _add_attempt(seconds: dict[str, float], attempt: AttemptOutline, length: float) -> None:
    phase = "investigation" if attempt.runbook == Runbook.INVESTIGATE else "waiting"
    for step, taken in attempt.phases.items():
        # Steps are timed by another clock, which starts slightly earlier, so cap them at the attempt's length.
        phase, taken = _PHASE_BY_STEP.get(step, "remediation"), min(taken, length)
        seconds[phase] += taken
        length -= taken
    # The remainder is the playbook's shutdown, or the time until a crashed runner was noticed.
    seconds["waiting" if attempt.reason == _INTERRUPTED else phase] += length


def _add_gap(seconds: dict[str, float], incident: IncidentOutline, start: float, end: float, after: str | None) -> None:
    left = end - start
    for asked, answered in incident.requests:
        if (waited := min(left, min(answered, end) - max(asked, start))) > 0:
            seconds["approval"] += waited
            left -= waited
    if left > 0:
        is_held = incident.held_at and any(start <= at < end for at in incident.held_at)
        seconds["held" if is_held else "drain" if after == _DRAINING else "waiting"] += left


def start_of(incident: IncidentOutline) -> float:
    began_at = _fault_start(incident)
    return incident.opened_at if began_at is None else began_at


def _fault_start(incident: IncidentOutline) -> float | None:
    """Return the fault's start, if known. A long-firing alert cannot move it before the previous incident's end."""
    dates = [it.started_at for it in incident.signals if it.started_at and not it.is_related]
    dates += [it.began_at for it in incident.attempts if it.began_at]
    return min(max(min(dates), incident.earlier_end or 0), incident.opened_at) if dates else None


def _outcome_and_end(incident: IncidentOutline) -> tuple[Outcome, float]:
    if incident.returned_at:
        return Outcome.CANCELLED if incident.has_left else Outcome.RESOLVED, incident.returned_at
    if incident.ended_at is None or incident.is_out or incident.state in (State.OPEN, State.WAITING, State.HELD):
        return Outcome.OPEN, math.inf
    if incident.state == State.NO_ACTION:
        return _WITHOUT_ACTION.get(incident.reason, Outcome.FALSE_ALARM), incident.ended_at
    # An operator who lifts the runner's fence has returned the node to service, so that counts as resolved.
    if incident.state == State.CANCELLED and incident.reason != Reason.FENCE_LIFTED.value:
        # If the incident was held before it was cancelled, `ended_at` is the time of the hold.
        return Outcome.CANCELLED, max(incident.ended_at, incident.cancelled_at or 0)
    return Outcome.RESOLVED, incident.ended_at


def _fault(incident: IncidentOutline) -> str | None:
    """Name the fault that the inspection found, or else the one that a signal reported."""
    for attempt in incident.attempts:
        if attempt.check:
            return attempt.check if attempt.code is None else f"{attempt.check} {attempt.code}"
        if attempt.node_is_down or attempt.reason == _UNREACHABLE:
            return _UNREACHABLE
    for signal in incident.signals:
        if not signal.is_related and (signal.fault or signal.xid):
            return f"{signal.fault or Fault.XID} {signal.xid}" if signal.xid else signal.fault
    return None


def _shows_out_of_service(attempt: AttemptOutline) -> bool:
    if attempt.node_is_down or attempt.has_lost_gpu or attempt.fenced_by_other:
        return True
    is_real = not attempt.is_dry and attempt.runbook not in MITIGATIONS
    return is_real and bool(attempt.fenced or attempt.acted or "fence" in attempt.phases)


def _stopped_jobs(incident: IncidentOutline, start: float, gpus: int, was_out: bool) -> Sequence[StoppedJob]:
    """Return the jobs stopped: a hung job from the fault's start, and a healthy one from the repair that evicted it."""
    stopped: dict[tuple[str, ...], StoppedJob] = {}
    # A held node's jobs restart elsewhere, so the hold does not count as their loss.
    end = incident.ended_at or math.inf
    if any(it.runbook == Runbook.RETURN_TO_SERVICE for it in incident.attempts):
        # An order has opened the incident again.
        end = min(end, max(filter(None, (*incident.held_at[:1], incident.cancelled_at)), default=end))
    has_stalled = any(it.fault == Fault.JOB_STALL for it in incident.signals)
    for attempt in incident.attempts:
        all_hang = has_stalled or attempt.node_is_down or attempt.runbook == Runbook.RESTART_JOB
        clears_the_node = attempt.acted and not attempt.is_dry and attempt.runbook not in MITIGATIONS
        for job in attempt.jobs or ():
            nodes = max(job["nodes"], 1)
            # The node's own GPUs already count as lost.
            if nodes == 1 and was_out:
                continue
            job_gpus = job["gpus"] or nodes * gpus
            is_on_the_gpu = job["key"] in (attempt.hung_work or ()) or job_gpus >= nodes * gpus
            hangs = all_hang or job["is_ending"] or (attempt.has_lost_gpu and is_on_the_gpu)
            if hangs or clears_the_node:
                key = (job["id"], job["node_list"] or incident.node)
                since = start if hangs else attempt.started_at
                stopped.setdefault(key, StoppedJob(key, job_gpus, min(job_gpus / nodes, gpus), since, end))
    return list(stopped.values())


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause garbage collection. A long history is millions of acyclic objects, and scanning them doubles the time."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


@dataclass(frozen=True)
class StoredIncidents:
    """Everything that the report reads from the database, so that it can compute outside the transaction."""

    window: Window
    now: float
    outlines: Sequence[IncidentOutline]
    imported: Sequence[PastIncident]
    has_runner: bool
    investigations: Sequence[Investigation] = ()

    @classmethod
    @gc_paused()
    def read(cls, tx: Transaction, window: Window) -> StoredIncidents:
        imported = list(tx.imported.all().values())
        jobs = [it for it in tx.investigations.since(window.since) if not window.until or it.opened_at < window.until]
        return cls(window, tx.now.timestamp(), tx.history.outlines(window.since), imported, tx.history.has_any(), jobs)


@dataclass(frozen=True)
class Dataset:
    """The records that one report is computed from."""

    # Sorted by start. Includes records outside the window, which matter for losses and recurrence.
    records: Sequence[Record]
    # The records that began in the window.
    in_window: Sequence[Record]
    span: Span
    # The history is complete up to this time.
    known_until: float
    now: float

    @cached_property
    def incidents(self) -> list[Record]:
        return [it for it in self.in_window if it.outcome in COUNTED]

    @cached_property
    def resolved(self) -> list[Record]:
        return [it for it in self.in_window if it.outcome is Outcome.RESOLVED]


def build_dataset(stored: StoredIncidents, site: Report, inventory: Inventory | None) -> Dataset:
    records = [record_of(it, site.gpus_per_node) for it in stored.outlines]
    records += _imported_records(stored.imported, records, site, inventory)
    records.sort(key=attrgetter("started_at"))
    _unify_faults(records)
    since = stored.window.since.timestamp() if stored.window.since else -math.inf
    until = stored.window.until.timestamp() if stored.window.until else math.inf
    known_until = _end_of_history(records, stored)
    end = min(until, max(stored.now, known_until)) if stored.window.until or known_until <= since else known_until
    start = since if stored.window.since else records[0].started_at // DAY * DAY if records else end
    in_window = [it for it in records if since <= it.started_at < until]
    return Dataset(records, in_window, Span(min(start, end), end), known_until, stored.now)


def _unify_faults(records: Sequence[Record]) -> None:
    """Give faults that differ only in case or spacing their commonest spelling."""
    spellings, usual = Counter(it.fault for it in records if it.fault), dict[str, str]()
    names = {it: usual.setdefault(fault_key(it), it) for it, _ in spellings.most_common()}
    for record in records:
        record.fault = record.fault and names[record.fault]


def _end_of_history(records: Sequence[Record], stored: StoredIncidents) -> float:
    """Return when the history ends: now if the runner has incidents, otherwise with the last imported day.

    A recent file with an open incident also runs until now. An old file cannot say that a node is still out.
    """
    if not records:
        return stored.now
    last_start = records[-1].started_at
    last = max([last_start, *(it.ended_at for it in records if it.ended_at < math.inf)])
    midnight = max(last_start // DAY + 1, math.ceil(last / DAY)) * DAY
    is_recent = last <= stored.now < last + _RECENT
    goes_on = stored.has_runner or (is_recent and any(it.ended_at == math.inf for it in records))
    return max(last, stored.now) if goes_on or last <= stored.now < midnight else midnight


def _imported_records(
    imported: Sequence[PastIncident], own: Sequence[Record], site: Report, inventory: Inventory | None
) -> list[Record]:
    gpus_of = {it.node: it.gpus for it in own}
    names = Names(inventory, [*gpus_of, *sorted({it.node for it in imported})])
    # Skip copies of the runner's own incidents, in case the report's CSV export was imported.
    handled = {(it.node, int(it.started_at)) for it in own} if imported else set()
    records = []
    for past in imported:
        node, start = names[past.node], past.started_at.timestamp()
        if (node, int(start)) not in handled:
            end = past.resolved_at.timestamp() if past.resolved_at else math.inf
            outcome = Outcome.RESOLVED if past.resolved_at else Outcome.OPEN
            gpus = gpus_of.get(node, site.gpus_per_node)
            job = site.blast_gpus and StoppedJob((node,), max(site.blast_gpus, gpus), gpus, start, end)
            records.append(Record(node, past.fault, outcome, start, end, gpus, past.rack, jobs=[job] if job else None))
    return records
