"""The reconcile loop: takes incidents from step to step until they end or must wait.

Each decision is one transaction.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from itertools import takewhile

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.runbooks import MITIGATIONS

from ..executors.executor import Executor, ExecutorUnavailable, LeftRunning
from ..inventory.hosts import Inventory
from ..model.approval import ApprovalStatus
from ..model.attempt import Attempt, Grant
from ..model.incident import SUCCESS_STATES, Activity, BlockReason, EndReason, Incident, State
from ..model.signal import Runbook, Signal
from ..settings import Settings
from ..store.claims import Claim
from ..store.database import Store, Transaction
from . import approvals, correlation, inspection, on_hold, reconciler, survey, transitions
from .admission import Admission
from .approvals import ModePolicy
from .budgets import Refusal
from .execution import Execution, ProgressListener
from .reconciler import EndOrder, NextStep, OpenNewIncident, Start, Transition

_DRAIN_ROUNDS_KEPT = 30
_DIAGNOSIS_MAX_AGE = timedelta(minutes=2)
# Longer than a restart or a failover of the scheduler takes.
_OUTAGE_RETRY_PERIOD = timedelta(minutes=5)
# These blocks can clear while one command works through its other nodes.
_TRANSIENT_BLOCKS = (BlockReason.OTHERS_UNEXAMINED, BlockReason.BUDGET_IN_REPAIR, BlockReason.BUDGET_OUT_OF_SERVICE)


@dataclass(frozen=True)
class Overrides:
    """The options of the `run` command that change the engine's decisions."""

    # With `--yes`, the name of the person who grants every approval.
    approver: str | None = None
    check: bool = False
    # A command drives only its own incidents, so it must not wait for others that no process has claimed.
    by_command: bool = False


@dataclass
class Controller:
    """Drives the incidents of one claim: all those of a command, or one of the service's."""

    store: Store
    settings: Settings
    inventory: Inventory
    executor: Executor
    listener: ProgressListener = field(default_factory=ProgressListener)
    overrides: Overrides = field(default_factory=Overrides)
    # Seconds that a playbook may wait for a drain. With None, the inventory decides.
    drain_wait: int | None = None
    # Once this is set, no playbook is started, and a running one is stopped unless its repair has begun.
    stopping: threading.Event = field(default_factory=threading.Event)

    @cached_property
    def claim(self) -> Claim:
        return Claim(self.settings.service.takeover_after)

    def handle(self, signals: Iterable[Signal], actor: str) -> list[Incident]:
        """Stores every signal first, then works on one node at a time."""
        with self.store.writing() as tx:
            receipt = correlation.receive(tx, [(signal, None) for signal in signals], actor)
            ids = list(dict.fromkeys(receipt.incidents.values()))
            claimed = self._take(tx, ids)
        return self._work_through(ids, claimed)

    def carry_out(self, give: Callable[[Transaction], int]) -> Incident:
        """Works on the incident that `give` stores, before a service can take it."""
        with self.store.writing() as tx:
            claimed = self._take(tx, ids := [give(tx)])
        return self._work_through(ids, claimed)[0]

    def resume(self, ids: list[int]) -> list[Incident]:
        """Works on incidents that are stored already."""
        with self.store.writing() as tx:
            claimed = self._take(tx, ids)
        return self._work_through(ids, claimed)

    def run_on_hold(self, incident_id: int) -> None:
        """For a hold that a command has caused while no service runs."""
        with self.store.writing() as tx:
            self._take(tx, [incident_id])
        on_hold.run_if_due(self.store, self.settings, self.inventory, self.executor, self.claim, incident_id)
        self._release_claim()

    def _take(self, tx: Transaction, ids: list[int]) -> set[int]:
        tx.claims.release_expired()
        return {incident_id for incident_id in ids if tx.claims.take(incident_id, self.claim)}

    def _work_through(self, ids: list[int], claimed: set[int]) -> list[Incident]:
        self.overrides = replace(self.overrides, by_command=True)
        try:
            return self._retry_blocked([self._drive(it) if it in claimed else self._read(it) for it in ids])
        finally:
            self._release_claim()

    def drive(self, incident_id: int) -> Incident:
        """Drives an incident that this controller has claimed. After an error the claim stays, to delay the retry."""
        incident = self._drive(incident_id)
        self._release_claim()
        return incident

    def _retry_blocked(self, incidents: list[Incident]) -> list[Incident]:
        if any(incident.reason == BlockReason.BUDGET_OUT_OF_SERVICE for incident in incidents):
            survey.take(self.store, self.settings, self.inventory, self.executor)
            inspection.resync_all(self.store, self.settings, self.inventory, self.executor)
        while True:
            waiting = {incident.id for incident in incidents if incident.reason in _TRANSIENT_BLOCKS}
            incidents = [self._drive(it.id) if it.id in waiting else it for it in incidents]
            if waiting == {incident.id for incident in incidents if incident.reason in _TRANSIENT_BLOCKS}:
                return incidents

    def _drive(self, incident_id: int) -> Incident:
        while not self._is_stopping():
            with self.store.writing() as tx:
                decision = self._decision(tx, incident_id)
                if not tx.claims.renew(incident_id, self.claim) or _has_nothing_to_do(decision.incident):
                    break
                orphan = decision.incident.running
                attempt = orphan or decision.take()
                incident_id = decision.incident.id
            if attempt is None or not self._execute(decision.incident, attempt, is_orphan=orphan is not None):
                break
        if not (self._is_stopping() or self.overrides.check):
            on_hold.run_if_due(self.store, self.settings, self.inventory, self.executor, self.claim, incident_id)
        return self._read(incident_id)

    def _is_stopping(self) -> bool:
        return self.stopping.is_set() or self.executor.closing.is_set()

    def _execute(self, incident: Incident, attempt: Attempt, *, is_orphan: bool) -> bool:
        """Runs the attempt's playbook, or rejoins that of a dead runner. False if the attempt has not ended."""
        execution = Execution(
            self.store,
            self.settings,
            self.inventory,
            self.executor,
            self.claim,
            incident,
            attempt,
            self.listener,
            self.stopping,
            self.overrides.by_command,
        )
        try:
            if is_orphan:
                execution.rejoin()
            else:
                execution.play(self.drain_wait)
        except LeftRunning:
            return False
        except ExecutorUnavailable as error:
            self._postpone(incident.id, attempt, str(error))
            return False
        return True

    def _postpone(self, incident_id: int, attempt: Attempt, why: str) -> None:
        with self.store.writing() as tx:
            if not tx.claims.renew(incident_id, self.claim):
                return
            tx.attempts.discard(attempt)
            tx.incidents.change(incident_id, activity=None)
            self._decision(tx, incident_id).refuse(Refusal(BlockReason.EXECUTOR_UNAVAILABLE, why), attempt.runbook)

    def _decision(self, tx: Transaction, incident_id: int) -> Decision:
        return Decision(tx, tx.incidents.get(incident_id), self.settings, self.inventory, self.claim, self.overrides)

    def _read(self, incident_id: int) -> Incident:
        with self.store.reading() as tx:
            return tx.incidents.get(incident_id)

    def _release_claim(self) -> None:
        with self.store.writing() as tx:
            tx.claims.release(self.claim)


@dataclass
class Decision:
    """One reconcile step for one incident: the reconciler's choice, then the approvals and the fleet guards."""

    tx: Transaction
    incident: Incident
    settings: Settings
    inventory: Inventory
    claim: Claim
    overrides: Overrides

    def take(self) -> Attempt | None:
        """Stores and returns the attempt to run next. None if the incident now waits or has ended."""
        step = reconciler.next_step(self.incident)
        if self._is_cancelled(step):
            step = cancelled(self.incident, self.incident.cancelled_by or "")
        elif isinstance(step, OpenNewIncident):
            self.incident = transitions.after_return(self.tx, self.incident, self.claim)
            return self.take()
        elif isinstance(step, EndOrder):
            self._end_order()
            return self.take()
        ending = (
            self._cancel_if_not_in_inventory(step) or self._expire_approval_request() or self._join_stall_to_its_cause()
        )
        step = ending or self._wait_out_outage(step) or self._request_approval(step)
        if isinstance(step, Start):
            return self._start(step.runbook)
        if step.reason == Reason.SSH_DOWN.value:
            transitions.withdraw_request(self.tx, self.incident)
        if step.state is State.WAITING and self.incident.attempts[-1].is_inspection and self.incident.ended_at:
            self._stay_held(step.reason)
        else:
            transitions.apply(self.tx, self.incident, step)
        is_lifted = step.reason == Reason.FENCE_LIFTED.value
        if is_lifted and (new := transitions.after_lifted_fence(self.tx, self.incident, self.claim)):
            self.incident = new
            return self.take()
        return None

    def _end_order(self) -> None:
        transitions.end_order(self.tx, self.incident, "The node needed a repair first.")
        if not self.incident.attempts[-1].is_inspection:
            # The signal keeps the incident from ending before the node has been inspected again.
            self.tx.signals.add(self.incident.id, [(Signal(node=self.incident.node), None)])
        self.incident = self.tx.incidents.get(self.incident.id)

    def _is_cancelled(self, step: NextStep) -> bool:
        is_over = isinstance(step, Transition) and step.state in SUCCESS_STATES
        runs_again = isinstance(step, Start) or (isinstance(step, Transition) and self._wait_out_outage(step))
        must_restore = runs_again and self.incident.may_need_rollback
        return bool(self.incident.cancelled_by) and not (is_over or must_restore)

    def _cancel_if_not_in_inventory(self, step: Start | Transition) -> Transition | None:
        message = f"The node is no longer in the inventory's group {self.settings.group}. Any fence is left as it is."
        has_left = isinstance(step, Start) and self.incident.node not in self.inventory.nodes
        return Transition(State.CANCELLED, EndReason.NOT_IN_INVENTORY, message) if has_left else None

    def _expire_approval_request(self) -> Transition | None:
        """Holds the incident if its request has expired. If the fault was reported again, a new request is made."""
        attempts = self.incident.attempts
        if self.incident.cancelled_by or not attempts or not reconciler.is_resumable(attempts[-1]):
            return None
        ending = approvals.expire(self.tx, self.incident)
        return None if self.overrides.approver or self.incident.was_reported_since_its_last_run else ending

    def _join_stall_to_its_cause(self) -> Transition | None:
        """Moves a job stall that was reported before its cause was found to the incident of the faulty node."""
        incident, since = self.incident, self.tx.now - correlation.EXPLAINS_STALLS_FOR
        is_faulty = any(it.run.diagnosis.faults if it.run.diagnosis else it.reason for it in incident.attempts)
        if incident.order or incident.repairs or is_faulty or not correlation.only_stalls(incident.signals):
            return None
        cause = self.tx.signals.cause_of_stall(incident.node, since)
        if cause is None:
            return None
        self.tx.signals.add(cause, ((signal, None) for signal in incident.signals), related=True)
        return Transition(
            State.NO_ACTION, EndReason.JOINED, f"This node's job has stalled on the faulty node of incident {cause}."
        )

    def _wait_out_outage(self, step: Start | Transition) -> Transition | None:
        """Has the service retry in place of holding: the outage may have left the node fenced and unmonitored."""
        incident, began_at = self.incident, self.incident.outage_began_at
        if not began_at or isinstance(step, Start) or step.state is not State.HELD or incident.ended_at:
            return None
        last = incident.attempts[-1]
        has_hung = self.tx.now - last.started_at >= timedelta(seconds=self.settings.playbook_timeout)
        # If no login has ever worked, more tries would only get the account locked.
        is_locked_out = last.reason is Reason.UNREACHABLE and incident.is_unreachable and not incident.may_be_fenced
        gives_up = (
            self.overrides.by_command or has_hung or is_locked_out or self.tx.now - began_at > _OUTAGE_RETRY_PERIOD
        )
        # A node that a person wants out of service must not be forgotten.
        is_wanted_out = incident.active_order and last.runbook == Runbook.QUARANTINE
        if gives_up and not (is_wanted_out and last.reason is Reason.SCHEDULER_UNAVAILABLE):
            return None
        return Transition(State.WAITING, step.reason, f"{step.message} The service tries again by itself.")

    def _request_approval(self, step: Start | Transition) -> Start | Transition:
        if isinstance(step, Start) or step.reason != Reason.APPROVAL_NEEDED.value:
            return step
        last = self.incident.attempts[-1]
        # Approval may have come while the playbook ran.
        if self._grant(last.runbook).allows_more_than(last.grant):
            return Start(last.runbook)
        return approvals.ask(self.tx, self.incident, self.settings.approval_expiry)

    def _start(self, runbook: str) -> Attempt | None:
        incident, grant = self.incident, self._grant(runbook)
        admission = Admission(self.tx, self.settings, self.inventory, self.overrides.by_command)
        if runbook == Runbook.INVESTIGATE or (grant.is_dry and not incident.has_begun_repair):
            refusal = admission.admit_inspection(incident.node)
        elif incident.cancelled_by or reconciler.only_releases(incident, runbook):
            refusal, grant = None, Grant()
        else:
            refusal = _observing(runbook) if grant.is_dry else admission.admit_repair(incident, runbook)
            if refusal and incident.was_interrupted_mid_repair:
                # An unapproved playbook can restore, validate and release the node, but cannot repair it.
                refusal, grant = None, Grant()
            elif not refusal and self._is_diagnosis_stale():
                return self._start(Runbook.INVESTIGATE)
        if refusal:
            self.refuse(refusal, runbook)
            return None
        return self._begin(runbook, grant)

    def refuse(self, refusal: Refusal, runbook: str) -> None:
        if self.incident.ended_at and runbook == Runbook.INVESTIGATE:
            self._stay_held(refusal.reason)
        else:
            transitions.apply(self.tx, self.incident, Transition(State.WAITING, refusal.reason, refusal.message))

    def _stay_held(self, reason: str) -> None:
        """Postpones another inspection of a held node, and keeps the reason for which the node was held."""
        wake_at = transitions.wake_time(self.tx, self.incident, reason)
        self.tx.incidents.change(self.incident.id, state=State.HELD, wake_at=wake_at)

    def _is_diagnosis_stale(self) -> bool:
        """Whether the incident has waited so long that the node must be inspected again before its repair."""
        incident, last = self.incident, self.incident.attempts[-1]
        if incident.state is not State.WAITING or not last.ended_at or reconciler.is_resumable(last):
            return False
        return (
            incident.reason in (BlockReason.PAUSED, BlockReason.BREAKER_OPEN)
            or self.tx.now - last.ended_at > _DIAGNOSIS_MAX_AGE
        )

    def _grant(self, runbook: str, *, with_yes: bool = True) -> Grant:
        if self.overrides.check:
            return Grant.dry()
        says_yes = with_yes and bool(self.overrides.approver)
        return ModePolicy(self.settings, self.inventory).grant(self.incident, runbook, self.tx.now, says_yes=says_yes)

    def _begin(self, runbook: str, grant: Grant) -> Attempt:
        tx, incident = self.tx, self.incident
        is_repair = runbook != Runbook.INVESTIGATE and not grant.is_dry
        if is_repair:
            self._record_approval(runbook, grant)
        self._thin_out_a_long_drain()
        # Another inspection of a held node keeps the incident's end time and reason, since it may stay held.
        keeps_ending = runbook == Runbook.INVESTIGATE and incident.ended_at
        tx.incidents.change(
            incident.id,
            state=State.OPEN,
            wake_at=None,
            activity=Activity.REPAIR if is_repair else Activity.INSPECT,
            is_out=incident.is_out or (is_repair and runbook not in MITIGATIONS and not incident.is_spare),
            **({} if keeps_ending else {"ended_at": None, "reason": "", "message": ""}),
            **({"returned_at": None} if is_repair else {}),
        )
        remark = "" if runbook == Runbook.INVESTIGATE else grant.description
        tx.audit.record("started", runbook + remark, incident.id, incident.node)
        return tx.attempts.start(incident, runbook, grant, self.claim.process)

    def _thin_out_a_long_drain(self) -> None:
        """A drain takes a run every few minutes, for weeks if need be, and each decision loads all of them."""
        attempts, order = self.incident.attempts, self.incident.order
        rounds = list(takewhile(lambda it: it.reason is Reason.JOBS_RUNNING, reversed(attempts)))
        if len(rounds) > 1:
            self.tx.attempts.drop_artifacts(rounds[0])
        # An order finds its own attempts by their position.
        if min(len(rounds), len(attempts) - (order.after if order else 0)) > _DRAIN_ROUNDS_KEPT:
            only_waited = not any(job.is_moved or job.is_signalled for job in rounds[1].run.jobs)
            if only_waited and rounds[1].runbook == rounds[2].runbook:
                self.tx.attempts.discard(attempts.pop(-2))

    def _record_approval(self, runbook: str, grant: Grant) -> None:
        """Withdraws a request that no longer fits the runbook, and audits an approval that was given with `--yes`."""
        tx, incident, approver = self.tx, self.incident, self.overrides.approver
        request = incident.pending_request
        if request and runbook not in request.plan:
            transitions.withdraw_request(tx, incident)
        elif request and approver and grant.acts:
            approvals.answer(
                tx, incident, request, ApprovalStatus.GRANTED, approver, "--yes", self.settings.approval_expiry
            )
        if approver and grant.acts and not self._grant(runbook, with_yes=False).acts:
            tx.audit.record("approval_granted", f"{runbook}: --yes", incident.id, incident.node, actor=approver)


def cancelled(incident: Incident, actor: str) -> Transition:
    advice = " The node stays fenced until it is returned to service." if incident.may_be_fenced else ""
    if not (advice or any(it.run.scheduler_read for it in incident.attempts)):
        # The incident may have been opened for the fence of a test that was interrupted.
        advice = " If the node is fenced, it stays fenced until it is returned to service."
    return Transition(State.CANCELLED, EndReason.CANCELLED, f"{actor} cancelled the incident.{advice}")


def _observing(runbook: str) -> Refusal:
    advice = "Change the mode, use `run` with settings in another mode, or cancel the incident."
    return Refusal(
        BlockReason.OBSERVING, f"The node is fenced and {runbook} is next, but it is in observe mode. {advice}"
    )


def _has_nothing_to_do(incident: Incident) -> bool:
    return incident.state is not State.OPEN and incident.wake_at is None
