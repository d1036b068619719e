"""Operator actions from the command line, the API and the console: answers, retries, notes, pauses and resets."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason

from ..documents import in_utc
from ..errors import BadInput, StateConflict
from ..inventory.hosts import Inventory
from ..model.approval import Approval, ApprovalStatus
from ..model.incident import BlockReason, EndReason, Incident, State
from ..model.investigation import Investigation
from ..settings import Settings
from ..settings.sections import seconds_in
from ..store.controls import Pause
from ..store.database import Store, Transaction
from . import approvals, controller, messages, next_steps, transitions
from .budgets import FLEET, rack_scope_name

_LONGEST_NOTE = 2000
_UNAPPROVED = (EndReason.APPROVAL_REJECTED, EndReason.APPROVAL_EXPIRED)
_UNANSWERED = (ApprovalStatus.WITHDRAWN, ApprovalStatus.EXPIRED)


@dataclass(frozen=True)
class Control:
    store: Store
    settings: Settings
    actor: str

    def answer(
        self, incident_id: int, status: ApprovalStatus, comment: str = "", request_id: int | None = None
    ) -> Incident:
        """Grants or rejects the pending request. With `request_id`, fails if another request has replaced that one."""
        with self.store.writing() as tx:
            incident = tx.incidents.get(incident_id)
            request = incident.pending_request
            if request is None:
                advice = f". `gpu-runbooks retry {incident_id}` asks again." * (incident.reason in _UNAPPROVED)
                raise StateConflict(
                    f"incident {incident_id} is {incident.state}, and does not wait for an answer{advice}"
                )
            if request.expires_at <= tx.now:
                raise StateConflict(f"the request of incident {incident_id} has expired; a new signal asks again")
            # If the previous request went unanswered, the person may have read that one and not this.
            follows_unanswered = any(it.status in _UNANSWERED for it in incident.approvals[-2:-1])
            if request_id != request.id and (request_id is not None or follows_unanswered):
                raise _newer_request_error(incident, request)
            approvals.answer(tx, incident, request, status, self.actor, comment, self.settings.approval_expiry)
            if status is ApprovalStatus.REJECTED and incident.state is State.WAITING:
                transitions.apply(tx, incident, approvals.rejected(incident, request), self.actor)
            elif incident.state is State.WAITING:
                message = f"{self.actor} approved {request.summary}. The service, or the next `run`, starts the repair."
                tx.incidents.change(incident_id, wake_at=tx.now, message=message)
            return tx.incidents.get(incident_id)

    def answer_for_job(self, number: int, status: ApprovalStatus, comment: str = "", stage: str = "") -> Investigation:
        """Grants or rejects an investigation's request. With `stage`, fails unless the request is that stage's."""
        with self.store.writing() as tx:
            investigation = tx.investigations.get(number)
            if not investigation.is_asking or stage not in ("", investigation.stage):
                raise StateConflict(f"investigation {number} does not wait for that answer: {investigation.message}")
            investigation.approval, investigation.approver, investigation.wake_at = status, self.actor, tx.now
            investigation.reason, investigation.message = "", f"{self.actor} has {status} {investigation.plan}."
            tx.investigations.save(investigation)
            detail = messages.with_comment(investigation.plan, comment)
            tx.audit.record(f"approval_{status}", detail, actor=self.actor)
            return investigation

    def retry(self, incident_id: int, comment: str = "") -> Incident:
        """Has a held incident inspect its node again and go on. That takes a rejection back, but approves nothing."""
        with self.store.writing() as tx:
            incident = tx.incidents.get(incident_id)
            if incident.state is not State.HELD or not incident.listens_to:
                raise StateConflict(f"incident {incident_id} is not held by the runner, so there is nothing to retry")
            if order := incident.failed_order:
                again = next_steps.again(incident.node, order).command
                raise StateConflict(f"incident {incident_id} is held after an order. To repeat that, run `{again}`")
            if rejection := incident.active_rejection:
                tx.approvals.answer(rejection, ApprovalStatus.WITHDRAWN)
                detail = messages.with_comment(rejection.summary, comment)
                tx.audit.record("rejection_withdrawn", detail, incident_id, incident.node, actor=self.actor)
            elif not incident.wake_at:
                tx.audit.record("retried", comment, incident_id, incident.node, actor=self.actor)
            tx.incidents.change(incident_id, wake_at=tx.now)
            return tx.incidents.get(incident_id)

    def note(self, text: str, node: str | None = None, incident_id: int | None = None) -> None:
        if not 0 < len(text.strip()) <= _LONGEST_NOTE:
            raise BadInput(f"a note has 1 to {_LONGEST_NOTE:,} characters")
        with self.store.writing() as tx:
            node = node if incident_id is None else tx.incidents.get(incident_id).node
            # A form that is sent twice makes one note.
            latest = tx.audit.since(tx.now - timedelta(seconds=10), 1, ["note"])
            if [(it.actor, it.detail, it.node) for it in latest] != [(self.actor, text.strip(), node)]:
                tx.audit.record("note", text.strip(), incident_id, node, actor=self.actor)

    def cancel(self, incident_id: int, comment: str = "", request_id: int | None = None) -> Incident:
        """Cancels the incident. A playbook that has begun its repair finishes first, and no other is started."""
        with self.store.writing() as tx:
            tx.claims.release_expired()
            incident = tx.incidents.get(incident_id)
            if incident.state not in (State.OPEN, State.WAITING, State.HELD):
                raise StateConflict(f"incident {incident_id} has ended already, as {incident.state}")
            if incident.returned_at:
                raise StateConflict(f"the node of incident {incident_id} is back in service already")
            if (request := incident.pending_request) and request_id not in (None, request.id):
                raise _newer_request_error(incident, request)
            tx.incidents.change(incident_id, cancelled_by=self.actor)
            tx.audit.record("cancel_requested", comment, incident_id, incident.node, actor=self.actor)
            running = incident.running
            # An interrupted repair is restored first.
            was_interrupted = incident.was_interrupted_mid_repair and not incident.ended_at
            must_restore = running.is_past_the_drain if running else was_interrupted
            if not (must_restore or (running and (incident.claim or self.settings.awx))):
                if running:
                    tx.attempts.end(running, Reason.INTERRUPTED, "The runner died while the playbook ran.")
                    tx.incidents.change(incident_id, activity=None)
                transitions.apply(tx, incident, controller.cancelled(incident, self.actor), self.actor)
            return tx.incidents.get(incident_id)

    def pause(self, scope: str, until: datetime | None, comment: str = "") -> list[Pause]:
        """Adds a pause and returns all active ones.

        Each actor's pause is separate, so the end of a maintenance window never lifts an emergency stop, nor the other
        way round.
        """
        with self.store.writing() as tx:
            if until and until <= tx.now:
                raise BadInput(f"until: {messages.moment(until)} is in the past")
            own = (it for it in tx.pauses.active() if (it.scope, it.actor) == (scope, self.actor))
            # Logins are shared, so a script's short window must not replace a person's emergency stop.
            if longer := next((it for it in own if until and (it.until is None or it.until > until)), None):
                advice = "To shorten it, resume and then pause again."
                raise StateConflict(
                    f"nothing was changed, since your pause lasts longer. {advice} {messages.pause(longer)}"
                )
            pause = tx.pauses.add(scope, self.actor, until, comment)
            longest = next(it for it in tx.pauses.active() if it.scope == scope)
            beyond = f" After that, {messages.pause(longest)}" * (longest.until != until)
            tx.audit.record("paused", messages.pause(pause) + beyond, actor=self.actor)
            return tx.pauses.active()

    def resume(
        self,
        inventory: Callable[[], Inventory],
        group: str | None,
        node: str | None,
        comment: str = "",
        pause_id: int | None = None,
    ) -> list[Pause]:
        """Lifts the pause `pause_id`, or else the caller's own in that scope. Returns the pauses that remain."""
        with self.store.reading() as tx:
            paused = {pause.scope for pause in tx.pauses.active()}
        # The paused group or node may have been removed from the inventory since.
        scope = next(iter(paused & {f"group {group}", f"node {node}"}), None) or scope_of(inventory, group, node)
        with self.store.writing() as tx:
            if pause_id is None:
                lifted = self._pauses_to_lift(tx, scope)
            else:
                active = [it for it in tx.pauses.active() if scope in (FLEET, it.scope)]
                if not (lifted := [it for it in active if it.id == pause_id]):
                    raise StateConflict(
                        f"pause {pause_id} is not in force, so nothing was resumed. {_describe_pauses(active)}"
                    )
                scope = lifted[0].scope
            for pause in lifted:
                tx.pauses.lift(pause)
                detail = messages.with_comment(f"{scope}, pause {pause.id} by {pause.actor}", comment)
                tx.audit.record("resumed", detail, actor=self.actor)
                tx.incidents.wake()
            return tx.pauses.active()

    def reset_breakers(self, rack: str | None, comment: str = "", trips: Collection[int] = ()) -> list[str]:
        """Closes one rack's breaker, or all open ones, and returns their scopes. `trips` limits it to those trips."""
        with self.store.writing() as tx:
            opened = tx.breakers.open()
            if rack is not None and rack_scope_name(rack) not in opened:
                raise StateConflict(f"the breaker of rack {rack} is not open; open: {', '.join(opened) or 'none'}")
            chosen = list(opened.values()) if rack is None else [opened[rack_scope_name(rack)]]
            if closed := set(trips).difference(it.trip for it in chosen):
                now_open = " ".join(map(messages.breaker, opened.values())) or "No breaker is open."
                raise StateConflict(f"trip {min(closed)} is not open, so nothing was reset. {now_open}")
            chosen = [it for it in chosen if not trips or it.trip in trips]
            for breaker in chosen:
                tx.breakers.reset(breaker)
                detail = messages.with_comment(f"{breaker.scope}, trip {breaker.trip}", comment)
                tx.audit.record("breaker_reset", detail, actor=self.actor)
            tx.incidents.wake([BlockReason.BREAKER_OPEN])
            return [it.scope for it in chosen]

    def _pauses_to_lift(self, tx: Transaction, scope: str) -> list[Pause]:
        """The caller's own pauses; or another actor's, if that is the only one that the caller can mean."""
        active = [it for it in tx.pauses.active() if it.scope == scope]
        if own := [it for it in active if it.actor == self.actor]:
            return own
        if len(active) > 1 or (active and tx.pauses.has_ended_pause(scope, self.actor)):
            advice = "To lift one, give its number with --pause, or as `pause` in the API."
            raise StateConflict(f"no pause of yours is in force on the {scope}. {_describe_pauses(active)} {advice}")
        return active


def _newer_request_error(incident: Incident, request: Approval) -> StateConflict:
    return StateConflict(
        f"incident {incident.id} has a newer request, {request.id}, so nothing was answered.\n"
        f"Plan: {request.summary}\nEvidence: {'; '.join(request.evidence)}\n"
        f"To answer this one, add `--request {request.id}`, or give it as `approval` in the API."
    )


def _describe_pauses(pauses: list[Pause]) -> str:
    return " ".join(map(messages.pause, pauses)) or "Nothing is paused."


def scope_of(inventory: Callable[[], Inventory], group: str | None, node: str | None) -> str:
    """A pause's scope. The fleet's needs no inventory, so the emergency stop works while that is slow or broken."""
    if group is not None and node is not None:
        raise BadInput("name a group or a node, not both")
    if group is not None and group not in inventory().groups:
        raise BadInput(f"the inventory has no group {group[:80]!r}")
    return f"group {group}" if group is not None else f"node {inventory().resolve(node)}" if node is not None else FLEET


def parse_until(text: str, now: datetime) -> datetime:
    """Reads a duration such as 4h, or a date and time. A time without a zone is UTC."""
    if seconds := seconds_in(text):
        return now + timedelta(seconds=seconds)
    try:
        return in_utc(datetime.fromisoformat(text.strip()))
    except (ValueError, OverflowError):
        raise BadInput("until: expected a length such as 90m, 4h or 2d, or a time such as 2027-01-31T18:00Z") from None
