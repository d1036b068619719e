"""The list of incidents, and one incident with all that is known of it."""

from __future__ import annotations

from fastapi import APIRouter, HTTPException, Response

from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.finding import Diagnosis

from ..engine.incident import Incident, State
from ..service.reading_routes import Before
from ..service.requests import IncidentId, Shared
from . import timeline
from .readings import MEASURES, Readings
from .rendering import render
from .visitors import SignedIn

PAGE = 50

router = APIRouter()


@router.get("/incidents")
def incidents(context: Shared, visitor: SignedIn, state: State | None = None, before: Before = None) -> Response:
    with context.store.reading() as books:
        lines, counts = books.lists.page(PAGE + 1, before, state=state), books.figures.incidents_by_state()
    by_state = {it: counts[it] for it in State}
    return render(
        "incidents.html", visitor=visitor, now=books.now, lines=lines, size=PAGE, counts=by_state, state=state
    )


@router.get("/incidents/{id}")
def incident(context: Shared, visitor: SignedIn, incident_id: IncidentId) -> Response:
    with context.store.reading() as books:
        found = books.incidents.get(incident_id)
        last = next((it for it in reversed(found.attempts) if it.ended_at), None)
        events, diagnoses = timeline.of(books, found), _diagnoses(found)
        findings = [it for diagnosis in diagnoses.values() for it in diagnosis.findings]
        return render(
            "incident.html",
            visitor=visitor,
            now=books.now,
            incident=found,
            rack=context.inventory.racks.get(found.node),
            diagnoses=diagnoses,
            was_down=_was_down(found),
            shown_evidence={line for it in findings for line in (it.message, *it.evidence)},
            jobs=list({job.label: job for attempt in found.attempts for job in attempt.run.jobs}.values()),
            events=events[-timeline.SHOWN :],
            is_shortened=len(events) > timeline.SHOWN,
            readings=Readings.of(books, found),
            measures=list(MEASURES),
            last=last,
            output=books.attempts.artifacts(last)[1] if last else "",
        )


@router.get("/incidents/{id}/output/{attempt_id}")
def output(context: Shared, visitor: SignedIn, incident_id: IncidentId, attempt_id: int) -> Response:
    with context.store.reading() as books:
        found = books.incidents.get(incident_id)
        attempt = next((it for it in found.attempts if it.id == attempt_id), None)
        if attempt is None:
            raise HTTPException(404, f"Incident {found.id} has no such attempt.")
        _, text = books.attempts.artifacts(attempt)
    return render("output.html", visitor=visitor, incident=found, attempt=attempt, output=text)


def _was_down(incident: Incident) -> bool:
    return any(attempt.run.node_is_down for attempt in incident.attempts)


def _diagnoses(incident: Incident) -> dict[str, Diagnosis]:
    """By title: what was found first, and what is wrong now if that is something else."""
    made = [it for attempt in incident.attempts for it in (attempt.run.diagnosis, attempt.run.remaining) if it]
    # That a silent node was well after its power cycle is no evidence of what was wrong.
    if not made or (_was_down(incident) and not any(it.findings for it in made)):
        return {}
    first = next((it for it in made if it.findings), made[0])
    is_news = bool({it.key for it in made[-1].findings} - {it.key for it in first.findings})
    return {"Evidence": first} | ({"Found since": made[-1]} if is_news else {})
