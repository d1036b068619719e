"""What a playbook may do on a node: the modes, and approval requests from creation to answer or expiry."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.runbooks import POWER_CUTS

from ..inventory.hosts import Inventory
from ..model.approval import Approval, ApprovalStatus, disrupted_job_ids, evidence_of, plan_for
from ..model.attempt import Grant
from ..model.incident import BlockReason, EndReason, Incident, State
from ..model.signal import Runbook
from ..settings import Mode, Settings
from ..store.database import Transaction
from . import messages, reconciler
from .reconciler import Transition
from .transitions import withdraw_request


@dataclass(frozen=True)
class ModePolicy:
    """Combines the settings' modes with an incident's approvals into the grant for one playbook run."""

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

    def _needs_approval(self, runbook: str) -> bool:
        """A replacement also needs it where one of the runbooks that it stands for does."""
        stands_for = (Runbook.POWER_CYCLE, Runbook.RMA) if runbook == Runbook.REPLACE_NODE else ()
        return any(name in self.settings.needs_approval for name in (runbook, *stands_for))

    def grant(self, incident: Incident, runbook: str, now: datetime, *, says_yes: bool = False) -> Grant:
        node = incident.node
        if runbook == Runbook.INVESTIGATE:
            # A real inspection writes the node's ledger, which is useful only if some runbook may run afterwards.
            return Grant(is_dry=all(self.mode(node, it) is Mode.OBSERVE for it in Runbook))
        if self.mode(node, runbook) is Mode.OBSERVE:
            return Grant.dry()
        approved, rejection = _approved(incident, now), incident.active_rejection
        # An order approves its own runbook. A job that its drain would move needs an approval that names it.
        ordered = {incident.active_order.runbook} if incident.active_order else set()

        def is_automatic(name: str) -> bool:
            is_rejected = rejection is not None and name in rejection.plan
            return self.mode(node, name) is Mode.AUTO and not self._needs_approval(name) and not is_rejected

        def allows(name: str) -> bool:
            is_approved = says_yes or name in approved or name in ordered
            return self.mode(node, name) is not Mode.OBSERVE and (is_approved or is_automatic(name))

        results = [it.reason for it in incident.repairs if it.reason and not reconciler.is_resumable(it)]
        results = [reason for reason in results if reason is not Reason.ACT_UNPROVEN]
        may_cut_power = not (approved | ordered).isdisjoint(POWER_CUTS)
        when_down = says_yes or results[-1:] == [Reason.BOOT_TIMED_OUT] or may_cut_power
        approved_jobs = [job for it in incident.approvals if it.is_valid_at(now) for job in it.jobs]
        # A run that only validates passes the playbook's approval step, and its drain must still move no job unasked.
        needs_named_jobs = approved or ordered - {Runbook.RESTART_JOB} or not allows(runbook)
        return Grant(
            # Approval of a power cycle for a fault does not cover a node that has merely missed an inspection.
            acts=allows(runbook) and (when_down or not incident.is_unreachable),
            when_down=when_down,
            restarts_jobs=allows(Runbook.RESTART_JOB),
            jobs=sorted(disrupted_job_ids(approved_jobs)) if needs_named_jobs and not says_yes else None,
        )


def _approved(incident: Incident, now: datetime) -> set[str]:
    """The runbooks that the incident's valid approvals allow now."""
    reboots = (it for it in incident.repairs if it.tried == Runbook.DRAIN_AND_REBOOT)
    reboot_has_failed = any(it.reason and it.reason.status.climbs for it in reboots)
    plans = (it.plan for it in incident.approvals if it.is_valid_at(now))
    return {
        name
        for plan in plans
        for name in plan
        # A plan that includes a reboot allows the power cycle only after that reboot has failed.
        if reboot_has_failed or name != Runbook.POWER_CYCLE or Runbook.DRAIN_AND_REBOOT not in plan
    }


def ask(tx: Transaction, incident: Incident, expiry: float) -> Transition:
    """Requests approval for the runbook that has just stopped for lack of it, unless a request covers it already."""
    run = incident.attempts[-1].run
    plan = plan_for(run)
    if (rejection := incident.active_rejection) and run.runbook in rejection.plan:
        return rejected(incident, rejection)
    if any(it.is_valid_at(tx.now) and it.covers(run) for it in incident.approvals):
        message = "A job hangs on the lost GPU, and restart_job is in observe mode. End the job, or change the mode."
        return Transition(State.WAITING, BlockReason.OBSERVING, message + messages.fence_note(incident))
    request = incident.pending_request
    if request is None or not request.covers(run):
        withdraw_request(tx, incident)
        evidence = evidence_of(run) + (incident.history.highlights if incident.history else [])
        jobs = [job for job in run.jobs if not job.is_moved]
        request = tx.approvals.request(incident.id, plan, jobs, evidence, expiry)
        incident.approvals.append(request)
        detail = f"{request.summary}, because: {'; '.join(request.evidence)}"
        tx.audit.record("approval_requested", detail, incident.id, incident.node)
    advice = f"`gpu-runbooks approve {incident.id} --request {request.id}` or `run --yes` grants it."
    message = f"Approval is needed for {request.summary}. {advice}{messages.fence_note(incident)}"
    return Transition(State.WAITING, Reason.APPROVAL_NEEDED.value, message)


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
    detail = messages.with_comment(request.summary, comment)
    tx.audit.record(f"approval_{status}", detail, incident.id, incident.node, actor=actor)


def expire(tx: Transaction, incident: Incident) -> Transition | None:
    """Marks an overdue request as expired and returns the transition to held. None if no request is overdue."""
    request = incident.pending_request
    if request is None or request.expires_at > tx.now:
        return None
    tx.approvals.answer(request, ApprovalStatus.EXPIRED)
    tx.audit.record("approval_expired", request.summary, incident.id, incident.node)
    message = f"Nobody answered the approval request for {request.summary}. A new alert or a retry requests it again."
    return Transition(State.HELD, EndReason.APPROVAL_EXPIRED, message + messages.fence_note(incident))


def rejected(incident: Incident, rejection: Approval) -> Transition:
    advice = f"`gpu-runbooks retry {incident.id}` takes that back. Or repair the node, and return it to service."
    message = f"{rejection.approver} rejected {rejection.summary}. {advice}{messages.fence_note(incident)}"
    return Transition(State.HELD, EndReason.APPROVAL_REJECTED, message)
