"""The list of incidents, and one incident with its timeline and its GPUs' readings before and after."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime

from fastapi import APIRouter, HTTPException, Response

from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Gpu, Snapshot

from ..engine import next_steps, orders
from ..engine.admission import Admission
from ..model.attempt import Attempt
from ..model.incident import Incident, State
from ..service.auth import IncidentId, Shared
from ..service.routes import Before
from ..store.audit import RUNNER, Entry
from ..store.database import Transaction
from .auth import SignedIn
from .rendering import render

PAGE_SIZE = 50
# A drain that lasts days has hundreds of attempts, so snapshots are read only from the first and last few.
_ATTEMPTS_READ = 6
_EVENTS_SHOWN = 200
# Audit actions that the timeline leaves out, because each attempt's own entry shows them.
_SHOWN_BY_ATTEMPTS = ("started", "ended")
router = APIRouter()


def _condition(gpu: Gpu) -> str:
    problems = {
        "lost": gpu.lost,
        "needs recovery": gpu.needs_reset or gpu.recovery_action,
        "remap failed": gpu.remap_failed,
        "repair pending": gpu.remap_pending or gpu.retirement_pending or gpu.repair_pending,
        "partly unread": gpu.unread and not gpu.lost,
    }
    return ", ".join(word for word, applies in problems.items() if applies) or "answers"


_COLUMNS: dict[str, Callable[[Gpu], object]] = {
    "Condition": _condition,
    "°C": lambda gpu: gpu.temperature,
    "Busy %": lambda gpu: gpu.utilisation,
    "MHz": lambda gpu: gpu.sm_clock,
    "Limit W": lambda gpu: gpu.power_limit_mw and gpu.power_limit_mw // 1000,
    "ECC corrected": lambda gpu: gpu.ecc_corrected,
    "Uncorrected": lambda gpu: gpu.ecc_uncorrected,
    "PCIe lanes": lambda gpu: gpu.pcie_width,
    "NVLinks": lambda gpu: None if gpu.nvlinks is None else len(gpu.nvlinks),
}


@dataclass(frozen=True)
class Row:
    pci: str
    board: str | None
    is_suspect: bool
    # For each column: one value, or the values before and after if they differ.
    cells: list[list[str]]


@dataclass(frozen=True)
class Readings:
    """The GPUs' readings before and after an incident's repair."""

    before: Snapshot | None
    after: Snapshot | None
    rows: list[Row]

    @property
    def model(self) -> str | None:
        gpus = (gpu for snapshot in (self.before, self.after) if snapshot for gpu in snapshot.gpus)
        return next((gpu.name for gpu in gpus if gpu.name), None)

    @classmethod
    def of(cls, tx: Transaction, incident: Incident) -> Readings:
        attempts = incident.attempts
        acted = next((number for number, it in enumerate(attempts) if _has_acted(it)), len(attempts))
        earliest = attempts[: min(acted + 1, _ATTEMPTS_READ)]
        before = _first(tx.attempts.snapshots(it)[0] for it in earliest)
        after = _first(_newest_first(tx, attempts[acted:]))
        suspects = {it.pci: it.identity for attempt in attempts for it in attempt.run.suspects if not it.device}
        seen = [{gpu.pci: gpu for gpu in snapshot.gpus} for snapshot in (before, after) if snapshot]
        addresses = sorted({*suspects, *(pci for gpus in seen for pci in gpus)}) if seen else []
        return cls(before, after, [_row(pci, [gpus.get(pci) for gpus in seen], suspects) for pci in addresses])


def _has_acted(attempt: Attempt) -> bool:
    steps = () if attempt.grant.is_dry else attempt.run.steps
    return attempt.run.resumes or attempt.run.acted or any(step.phase in ("act", "validate") for step in steps)


def _newest_first(tx: Transaction, since_action: list[Attempt]) -> Iterable[Snapshot | None]:
    for attempt in reversed(since_action[-_ATTEMPTS_READ:]):
        at_its_start, at_its_end = tx.attempts.snapshots(attempt)
        yield at_its_end
        if attempt is not since_action[0]:
            yield at_its_start


def _first(snapshots: Iterable[Snapshot | None]) -> Snapshot | None:
    return next(filter(None, snapshots), None)


def _row(pci: str, states: list[Gpu | None], suspects: dict[str, str]) -> Row:
    def shown(name: str, gpu: Gpu | None) -> str:
        value = _COLUMNS[name](gpu) if gpu else "missing" if name == "Condition" else None
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)

    board = suspects.get(pci) or next((gpu.serial for gpu in states if gpu and gpu.serial), None)
    cells = [list(dict.fromkeys(shown(name, gpu) for gpu in states)) for name in _COLUMNS]
    return Row(pci, board, pci in suspects, cells)


@dataclass(frozen=True)
class Event:
    at: datetime
    title: str
    remark: str
    detail: str
    attempt: Attempt | None = None


def timeline_of(tx: Transaction, incident: Incident) -> list[Event]:
    entries = filter(_adds_information, tx.audit.latest(3 * _EVENTS_SHOWN, incident.id))
    return sorted([*map(_audit_event, entries), *map(_attempt_event, incident.attempts)], key=lambda event: event.at)


def _adds_information(entry: Entry) -> bool:
    repeats_the_request = entry.action == "waiting" and entry.detail.startswith(Reason.APPROVAL_NEEDED.value)
    return entry.action not in _SHOWN_BY_ATTEMPTS and not repeats_the_request


def _audit_event(entry: Entry) -> Event:
    # Cut off the approval request's evidence, which the page shows elsewhere.
    detail = entry.detail.partition(", because: ")[0] if entry.action == "approval_requested" else entry.detail
    return Event(entry.at, entry.action, "" if entry.actor == RUNNER else f" by {entry.actor}", detail)


def _attempt_event(attempt: Attempt) -> Event:
    has_failed = attempt.reason and not attempt.reason.status.succeeded and attempt.reason is not Reason.APPROVAL_NEEDED
    remark = "" if attempt.is_inspection else attempt.grant.description
    return Event(attempt.started_at, attempt.runbook, remark, attempt.message if has_failed else "", attempt)


@router.get("/incidents")
def incidents(context: Shared, session: SignedIn, state: State | None = None, before: Before = None) -> Response:
    with context.store.reading() as tx:
        lines, counts = tx.lists.page(PAGE_SIZE + 1, before, state=state), tx.counts.incidents_by_state()
    by_state = {it: counts[it] for it in State}
    return render(
        "incidents.html", session=session, now=tx.now, lines=lines, size=PAGE_SIZE, counts=by_state, state=state
    )


@router.get("/incidents/{id}")
def incident(context: Shared, session: SignedIn, incident_id: IncidentId) -> Response:
    with context.store.reading() as tx:
        found = tx.incidents.get(incident_id)
        last = next((it for it in reversed(found.attempts) if it.ended_at), None)
        events, diagnoses = timeline_of(tx, found), _diagnoses(found)
        findings = [it for diagnosis in diagnoses.values() for it in diagnosis.findings]
        return render(
            "incident.html",
            session=session,
            now=tx.now,
            incident=found,
            rack=context.inventory.with_domains(tx.domains.all()).racks.get(found.node),
            next_steps=next_steps.of(found),
            standing=orders.standing(tx.incidents.current_or_latest(found.node)),
            diagnoses=diagnoses,
            was_down=_was_down(found),
            is_stopped=Admission(tx, context.settings, context.inventory).stops_repairs_of(found.node),
            shown_evidence={line for it in findings for line in (it.message, *it.evidence)},
            jobs=list({job.label: job for attempt in found.attempts for job in attempt.run.jobs}.values()),
            events=events[-_EVENTS_SHOWN:],
            is_shortened=len(events) > _EVENTS_SHOWN,
            readings=Readings.of(tx, found),
            measures=list(_COLUMNS),
            last=last,
            output=tx.attempts.artifacts(last)[1] if last else "",
        )


@router.get("/incidents/{id}/output/{attempt_id}")
def output(context: Shared, session: SignedIn, incident_id: IncidentId, attempt_id: int) -> Response:
    with context.store.reading() as tx:
        found = tx.incidents.get(incident_id)
        attempt = next((it for it in found.attempts if it.id == attempt_id), None)
        if attempt is None:
            raise HTTPException(404, f"Incident {found.id} has no such attempt.")
        _, text = tx.attempts.artifacts(attempt)
    return render("output.html", session=session, incident=found, attempt=attempt, output=text)


def _was_down(incident: Incident) -> bool:
    return any(attempt.run.node_is_down for attempt in incident.attempts)


def _diagnoses(incident: Incident) -> dict[str, Diagnosis]:
    """Return diagnoses by section title: the first, and also the latest if it has new findings."""
    made = [it for attempt in incident.attempts for it in (attempt.run.diagnosis, attempt.run.remaining) if it]
    # A clean diagnosis after an unreachable node's power cycle says nothing about the original fault.
    if not made or (_was_down(incident) and not any(it.findings for it in made)):
        return {}
    first = next((it for it in made if it.findings), made[0])
    has_new_findings = bool({it.key for it in made[-1].findings} - {it.key for it in first.findings})
    return {"Evidence": first} | ({"Found since": made[-1]} if has_new_findings else {})
