"""What a playbook may do on a node: the modes, and requests for approval from asked to answered or expired."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason

from ..inventory.hosts import Inventory
from ..model.approval import Approval, ApprovalStatus, disrupted_job_ids, evidence_of, plan_for
from ..model.incident import BlockReason, EndReason, Grant, Incident, State
from ..model.signal import Runbook
from ..settings import Mode, Settings
from ..store.database import Transaction
from . import messages, reconciler
from .reconciler import Transition
from .transitions import withdraw_request


@dataclass(frozen=True)
class ModePolicy:
    settings: Settings
    inventory: Inventory

    def mode(self, node: str, runbook: str) -> Mode:
        groups = self.inventory.groups_of(node)
        matching = (
            rule.mode
            for rule in self.settings.modes
            if (not rule.groups or not groups.isdisjoint(rule.groups))
            and (not rule.runbooks or runbook in rule.runbooks)
        )
        return next(matching, self.settings.mode)

    def grant(self, incident: Incident, runbook: str, now: datetime, *, says_yes: bool = False) -> Grant:
        node = incident.node
        if runbook == Runbook.INVESTIGATE:
            # A look writes to the node's ledger, which is of use only where some runbook may follow.
            return Grant(is_dry=all(self.mode(node, it) is Mode.OBSERVE for it in Runbook))
        if self.mode(node, runbook) is Mode.OBSERVE:
            return Grant.dry()
        approved, rejection = _approved(incident, now), incident.active_rejection

        def needs_nobody(name: str) -> bool:
            is_rejected = rejection is not None and name in rejection.plan
            return self.mode(node, name) is Mode.AUTO and name not in self.settings.needs_approval and not is_rejected

        def allows(name: str) -> bool:
            return self.mode(node, name) is not Mode.OBSERVE and (says_yes or name in approved or needs_nobody(name))

        judged = [it.reason for it in incident.repairs if it.reason and not reconciler.goes_on(it)]
        judged = [reason for reason in judged if reason is not Reason.ACT_UNPROVEN]
        when_down = says_yes or judged[-1:] == [Reason.BOOT_TIMED_OUT] or Runbook.POWER_CYCLE in approved
        shown = [job for it in incident.approvals if it.is_valid_at(now) for job in it.jobs]
        return Grant(
            # Approval of a power cycle that the ladder has reached is none for a node that has missed one look.
            acts=allows(runbook) and (when_down or not incident.is_unreachable),
            when_down=when_down,
            restarts_jobs=allows(Runbook.RESTART_JOB),
            jobs=sorted(disrupted_job_ids(shown)) if approved and not says_yes else None,
        )


def _approved(incident: Incident, now: datetime) -> set[str]:
    reboots = (it for it in incident.repairs if it.tried == Runbook.DRAIN_AND_REBOOT)
    reboot_has_failed = any(it.reason and it.reason.status.climbs for it in reboots)
    plans = (it.plan for it in incident.approvals if it.is_valid_at(now))
    return {
        name
        for plan in plans
        for name in plan
        # In a reboot's plan, the power cycle is only for when the reboot fails.
        if reboot_has_failed or name != Runbook.POWER_CYCLE or Runbook.DRAIN_AND_REBOOT not in plan
    }


def ask(tx: Transaction, incident: Incident, expiry: float) -> Transition:
    """For an incident whose latest playbook has stopped for want of approval."""
    run = incident.attempts[-1].run
    plan = plan_for(run)
    if (rejection := incident.active_rejection) and run.runbook in rejection.plan:
        return rejected(incident, rejection)
    if any(it.is_valid_at(tx.now) and it.covers(run) for it in incident.approvals):
        said = "A job hangs on the lost GPU, and restart_job is in observe mode. End the job, or change the mode."
        return Transition(State.WAITING, BlockReason.OBSERVING, said + messages.whereabouts(incident))
    request = incident.pending_request
    if request is None or not request.covers(run):
        withdraw_request(tx, incident)
        evidence = evidence_of(run) + (incident.history.highlights if incident.history else [])
        jobs = [job for job in run.jobs if not job.is_moved]
        request = tx.approvals.request(incident.id, plan, jobs, evidence, expiry)
        incident.approvals.append(request)
        detail = f"{request.summary}, because: {'; '.join(request.evidence)}"
        tx.audit.record("approval_requested", detail, incident.id, incident.node)
    advice = f"`gpu-runbooks approve {incident.id} --request {request.id}` or `run --yes` gives it."
    said = f"Approval is needed for {request.summary}. {advice}{messages.whereabouts(incident)}"
    return Transition(State.WAITING, Reason.APPROVAL_NEEDED.value, said)


def answer(
    tx: Transaction,
    incident: Incident,
    request: Approval,
    status: ApprovalStatus,
    actor: str,
    comment: str,
    expiry: float,
) -> None:
    request.approver, request.comment, request.signals_seen = actor, comment, len(incident.signals)
    if status is ApprovalStatus.GRANTED:
        request.expires_at = tx.now + timedelta(seconds=expiry)
    tx.approvals.answer(request, status)
    detail = ": ".join(filter(None, (request.summary, comment)))
    tx.audit.record(f"approval_{status}", detail, incident.id, incident.node, actor=actor)


def expire(tx: Transaction, incident: Incident) -> Transition | None:
    """None if no request has run out."""
    request = incident.pending_request
    if request is None or request.expires_at > tx.now:
        return None
    tx.approvals.answer(request, ApprovalStatus.EXPIRED)
    tx.audit.record("approval_expired", request.summary, incident.id, incident.node)
    said = f"Nobody answered the request for {request.summary}. A new signal asks again, with fresh evidence."
    return Transition(State.HELD, EndReason.APPROVAL_EXPIRED, said + messages.whereabouts(incident))


def rejected(incident: Incident, rejection: Approval) -> Transition:
    advice = "To be asked again, send a payload that names the runbook; or repair it by hand and run return_to_service."
    said = f"{rejection.approver} rejected {rejection.summary}. {advice}{messages.whereabouts(incident)}"
    return Transition(State.HELD, EndReason.APPROVAL_REJECTED, said)
