"""The list of jobs that were investigated, and one job with its nodes as a grid and its timeline."""

from __future__ import annotations

from fastapi import APIRouter, Response

from ..model import job_views
from ..service.auth import IncidentId, Shared
from ..service.routes import Before
from .auth import SignedIn
from .incident_pages import PAGE_SIZE
from .rendering import render

router = APIRouter()


@router.get("/jobs")
def jobs(context: Shared, session: SignedIn, before: Before = None) -> Response:
    with context.store.reading() as tx:
        lines = tx.investigations.latest(PAGE_SIZE + 1, before)[::-1]
    return render("jobs.html", session=session, lines=lines, size=PAGE_SIZE)


@router.get("/jobs/{id}")
def job(context: Shared, session: SignedIn, number: IncidentId) -> Response:
    with context.store.reading() as tx:
        found = tx.investigations.get(number)
    events = [(job_views.moment_of(it), it.node, it.message) for it in (found.report.timeline if found.report else [])]
    ours = {
        "The job was reported.": found.opened_at,
        "Its culprit was confirmed.": found.found_at,
        "The job was requeued.": found.requeued_at,
        "The job was running again.": found.running_at,
    }
    events += [(at, None, message) for message, at in ours.items() if at]
    events.sort(key=lambda it: it[0] or found.opened_at)
    return render("job.html", session=session, job=found, report=found.report, events=events)
