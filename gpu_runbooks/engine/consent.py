"""The life of a request for approval: asked, and then granted, rejected or expired."""

from __future__ import annotations

from datetime import timedelta

from ansible_collections.gpu.runbooks.plugins.module_utils.base.outcome import Reason

from ..store.books import Books
from ..telling import wording
from .admission import Gate
from .approval import Answer, Approval, evidence_of, plan_for
from .incident import Ending, Incident, State
from .reconciler import Settle
from .settling import withdraw_request


def ask(books: Books, incident: Incident, expiry: float) -> Settle:
    """For an incident whose latest playbook has stopped for want of approval."""
    run = incident.attempts[-1].run
    plan = plan_for(run)
    if (rejection := incident.standing_rejection) and run.runbook in rejection.plan:
        return rejected(incident, rejection)
    if any(it.stands(books.now) and it.covers(run) for it in incident.approvals):
        said = "A job hangs on the lost GPU, and restart_job is in observe mode. End the job, or change the mode."
        return Settle(State.WAITING, Gate.OBSERVING, said + wording.whereabouts(incident))
    request = incident.request
    if request is None or not request.covers(run):
        withdraw_request(books, incident)
        evidence = evidence_of(run) + (incident.history.highlights if incident.history else [])
        jobs = [job for job in run.jobs if not job.is_moved]
        request = books.approvals.request(incident.id, plan, jobs, evidence, expiry)
        incident.approvals.append(request)
        detail = f"{request.summary}, because: {'; '.join(request.evidence)}"
        books.audit.record("approval_requested", detail, incident.id, incident.node)
    advice = f"`gpu-runbooks approve {incident.id} --request {request.id}` or `run --yes` gives it."
    said = f"Approval is needed for {request.summary}. {advice}{wording.whereabouts(incident)}"
    return Settle(State.WAITING, Reason.APPROVAL_NEEDED.value, said)


def answer(
    books: Books, incident: Incident, request: Approval, status: Answer, actor: str, comment: str, expiry: float
) -> None:
    request.approver, request.comment, request.signals_seen = actor, comment, len(incident.signals)
    if status is Answer.GRANTED:
        request.expires_at = books.now + timedelta(seconds=expiry)
    books.approvals.answer(request, status)
    detail = ": ".join(filter(None, (request.summary, comment)))
    books.audit.record(f"approval_{status}", detail, incident.id, incident.node, actor=actor)


def expire(books: Books, incident: Incident) -> Settle | None:
    """None if no request has run out."""
    request = incident.request
    if request is None or request.expires_at > books.now:
        return None
    books.approvals.answer(request, Answer.EXPIRED)
    books.audit.record("approval_expired", request.summary, incident.id, incident.node)
    said = f"Nobody answered the request for {request.summary}. A new signal asks again, with fresh evidence."
    return Settle(State.HELD, Ending.APPROVAL_EXPIRED, said + wording.whereabouts(incident))


def rejected(incident: Incident, rejection: Approval) -> Settle:
    advice = "To be asked again, send a payload that names the runbook; or repair it by hand and run return_to_service."
    said = f"{rejection.approver} rejected {rejection.summary}. {advice}{wording.whereabouts(incident)}"
    return Settle(State.HELD, Ending.APPROVAL_REJECTED, said)
