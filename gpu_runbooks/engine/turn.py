"""One decision about one incident, made and stored in one transaction."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta

from ansible_collections.gpu.runbooks.plugins.module_utils.base.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.finding import MITIGATIONS

from ..intake.signal import Runbook
from ..settings import Settings
from ..site.inventory import Inventory
from ..store.books import Books
from ..store.claims import Claim
from . import consent, reception, reconciler, settling, succession
from .admission import Gate, Refusal
from .approval import Answer
from .gatekeeper import Gatekeeper
from .incident import Activity, Attempt, Ending, Grant, Incident, State
from .permission import Permission
from .reconciler import NextStep, Renew, Settle, Start

_FRESH_FOR = timedelta(minutes=2)
# Longer than a restart or a failover of the scheduler takes.
_OUTAGE_PATIENCE = timedelta(minutes=5)


@dataclass(frozen=True)
class Overrides:
    """What a person at the keyboard has asked for."""

    # Their name, if they grant whatever is needed.
    approver: str | None = None
    check: bool = False
    # A command works on its own incidents only, so it must not wait for others that nobody has.
    by_command: bool = False


@dataclass
class Turn:
    books: Books
    incident: Incident
    settings: Settings
    inventory: Inventory
    claim: Claim
    overrides: Overrides

    def take(self) -> Attempt | None:
        """The attempt to run, which is stored by now; or None, and the incident waits or has ended."""
        step = reconciler.next_step(self.incident)
        if self._is_cancelled(step):
            step = cancelled(self.incident, self.incident.cancelled_by or "")
        elif isinstance(step, Renew):
            self.incident = succession.after_return(self.books, self.incident, self.claim)
            return self.take()
        ending = self._departure(step) or self._expiry() or self._explanation()
        step = ending or self._after_the_outage(step) or self._consent(step)
        if isinstance(step, Start):
            return self._start(step.runbook)
        if step.reason == Reason.SSH_DOWN.value:
            settling.withdraw_request(self.books, self.incident)
        if step.state is State.WAITING and self.incident.attempts[-1].is_look and self.incident.ended_at:
            self._stay_held(step.reason)
        else:
            settling.settle(self.books, self.incident, step)
        is_lifted = step.reason == Reason.FENCE_LIFTED.value
        if is_lifted and (new := succession.after_lifted_fence(self.books, self.incident, self.claim)):
            self.incident = new
            return self.take()
        return None

    def _is_cancelled(self, step: NextStep) -> bool:
        is_over = isinstance(step, Settle) and step.state not in (State.WAITING, State.HELD)
        is_owed = isinstance(step, Start) and self.incident.was_cut_short_in_its_act
        return bool(self.incident.cancelled_by) and not (is_over or is_owed)

    def _departure(self, step: Start | Settle) -> Settle | None:
        said = f"The node is no longer in the inventory's group {self.settings.group}. Any fence is left as it is."
        has_left = isinstance(step, Start) and self.incident.node not in self.inventory.nodes
        return Settle(State.CANCELLED, Ending.NOT_IN_INVENTORY, said) if has_left else None

    def _expiry(self) -> Settle | None:
        """If the fault has been reported again meanwhile, a new request takes the place of an expired one."""
        if self.incident.cancelled_by or not (
            self.incident.attempts and reconciler.goes_on(self.incident.attempts[-1])
        ):
            return None
        ending = consent.expire(self.books, self.incident)
        return None if self.overrides.approver or self.incident.was_reported_since_its_last_run else ending

    def _explanation(self) -> Settle | None:
        """A stall that was reported before its cause was found joins that node's incident now."""
        incident, since = self.incident, self.books.now - reception.EXPLAINS_STALLS_FOR
        is_faulty = any(it.run.diagnosis.faults if it.run.diagnosis else it.reason for it in incident.attempts)
        if incident.repairs or is_faulty or not reception.only_stalls(incident.signals):
            return None
        cause = self.books.signals.cause_of_stall(incident.node, since)
        if cause is None:
            return None
        self.books.signals.add(cause, ((signal, None) for signal in incident.signals), related=True)
        return Settle(State.NO_ACTION, Ending.JOINED, f"Its job has stalled on the faulty node of incident {cause}.")

    def _after_the_outage(self, step: Start | Settle) -> Settle | None:
        """The service waits for an outage to pass, since it may have left the node fenced and its monitors stopped."""
        incident, began_at = self.incident, self.incident.outage_began_at
        if not began_at or isinstance(step, Start) or step.state is not State.HELD or incident.ended_at:
            return None
        last = incident.attempts[-1]
        has_hung = self.books.now - last.started_at >= timedelta(seconds=self.settings.playbook_timeout)
        # Where no login has ever worked, more of them would only get the account locked.
        is_locked_out = last.reason is Reason.UNREACHABLE and incident.is_silent and not incident.may_be_fenced
        if self.overrides.by_command or has_hung or is_locked_out or self.books.now - began_at > _OUTAGE_PATIENCE:
            return None
        return Settle(State.WAITING, step.reason, f"{step.message} The service tries again by itself.")

    def _consent(self, step: Start | Settle) -> Start | Settle:
        if isinstance(step, Start) or step.reason != Reason.APPROVAL_NEEDED.value:
            return step
        last = self.incident.attempts[-1]
        # Approval may have come while the playbook ran.
        if self._grant(last.runbook).adds_to(last.grant):
            return Start(last.runbook)
        return consent.ask(self.books, self.incident, self.settings.approval_expiry)

    def _start(self, runbook: str) -> Attempt | None:
        incident, grant = self.incident, self._grant(runbook)
        gatekeeper = Gatekeeper(self.books, self.settings, self.inventory, self.overrides.by_command)
        if runbook == Runbook.INVESTIGATE or (grant.is_dry and not incident.has_begun_repair):
            refusal = gatekeeper.refusal_of_look(incident.node)
        elif incident.cancelled_by or reconciler.only_releases(incident, runbook):
            refusal, grant = None, Grant()
        else:
            refusal = _observing(runbook) if grant.is_dry else gatekeeper.refusal_of_repair(incident, runbook)
            if refusal and incident.was_cut_short_in_its_act:
                # With no leave to act, a playbook can only restore, validate and release.
                refusal, grant = None, Grant()
            elif not refusal and self._has_gone_stale():
                return self._start(Runbook.INVESTIGATE)
        if refusal:
            self.refuse(refusal, runbook)
            return None
        return self._begin(runbook, grant)

    def refuse(self, refusal: Refusal, runbook: str) -> None:
        if self.incident.ended_at and runbook == Runbook.INVESTIGATE:
            self._stay_held(refusal.gate)
        else:
            settling.settle(self.books, self.incident, Settle(State.WAITING, refusal.gate, refusal.message))

    def _stay_held(self, reason: str) -> None:
        """Another look at a held node has to wait, which is no reason to forget how it ended."""
        wake_at = settling.wake_time(self.books, self.incident, reason)
        self.books.incidents.change(self.incident.id, state=State.HELD, wake_at=wake_at)

    def _has_gone_stale(self) -> bool:
        """A runbook that was chosen before a long wait is chosen again."""
        incident, last = self.incident, self.incident.attempts[-1]
        if incident.state is not State.WAITING or not last.ended_at or reconciler.goes_on(last):
            return False
        return incident.reason in (Gate.PAUSED, Gate.BREAKER_OPEN) or self.books.now - last.ended_at > _FRESH_FOR

    def _grant(self, runbook: str, *, with_yes: bool = True) -> Grant:
        if self.overrides.check:
            return Grant.dry()
        says_yes = with_yes and bool(self.overrides.approver)
        return Permission(self.settings, self.inventory).grant(
            self.incident, runbook, self.books.now, says_yes=says_yes
        )

    def _begin(self, runbook: str, grant: Grant) -> Attempt:
        books, incident = self.books, self.incident
        is_repair = runbook != Runbook.INVESTIGATE and not grant.is_dry
        if is_repair:
            self._account_for_leave(runbook, grant)
        # Of a long drain's many runs, the first and the latest are worth keeping whole.
        if [it.reason for it in incident.attempts[-2:]] == [Reason.JOBS_RUNNING] * 2:
            books.attempts.drop_artifacts(incident.attempts[-1])
        # A second look at a held node keeps its ending, in case that it stays held.
        keeps_ending = runbook == Runbook.INVESTIGATE and incident.ended_at
        books.incidents.change(
            incident.id,
            state=State.OPEN,
            wake_at=None,
            activity=Activity.REPAIR if is_repair else Activity.LOOK,
            is_out=incident.is_out or (is_repair and runbook not in MITIGATIONS and not incident.is_spare),
            **({} if keeps_ending else {"ended_at": None, "reason": "", "message": ""}),
        )
        remark = "" if runbook == Runbook.INVESTIGATE else grant.remark
        books.audit.record("started", runbook + remark, incident.id, incident.node)
        return books.attempts.start(incident, runbook, grant, self.claim.process)

    def _account_for_leave(self, runbook: str, grant: Grant) -> None:
        books, incident, approver = self.books, self.incident, self.overrides.approver
        request = incident.request
        if request and runbook not in request.plan:
            settling.withdraw_request(books, incident)
        elif request and approver and grant.acts:
            consent.answer(books, incident, request, Answer.GRANTED, approver, "--yes", self.settings.approval_expiry)
        if approver and grant.acts and not self._grant(runbook, with_yes=False).acts:
            books.audit.record("approval_granted", f"{runbook}: --yes", incident.id, incident.node, actor=approver)


def cancelled(incident: Incident, actor: str) -> Settle:
    advice = " The node stays fenced until return_to_service is run." if incident.may_be_fenced else ""
    return Settle(State.CANCELLED, Ending.CANCELLED, f"{actor} cancelled it.{advice}")


def _observing(runbook: str) -> Refusal:
    advice = "Change the mode, or go on with `run` in another, or cancel it."
    return Refusal(Gate.OBSERVING, f"The node is fenced and {runbook} is next, but that is in observe mode. {advice}")
