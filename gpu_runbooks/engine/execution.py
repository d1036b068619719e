"""Runs one attempt's playbook, and follows it into the store."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import expand_hostlist
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason, Status, Stop, codes
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import FACT, Outcome, Run, Step
from ansible_collections.gpu.runbooks.plugins.module_utils.model.runbooks import POWER_CYCLE, is_site_runbook
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Snapshot
from ansible_collections.gpu.runbooks.plugins.module_utils.power.bmc import Identity

from ..errors import BadInput
from ..executors.executor import Executor, LeftRunning, Play, PlayObserver, PlayResult
from ..inventory import ansible
from ..inventory.hosts import Inventory
from ..model.incident import NODE_ACCESS_FAILURES, Attempt, BlockReason, Incident
from ..model.signal import Fault, Signal
from ..settings import Settings
from ..store.claims import Claim
from ..store.database import Store, StoreDown, Transaction
from ..telemetry import node_history
from . import escalation, transitions
from .admission import Admission

_HEARTBEAT_SECONDS = 1
_GPUS_REPORTED = 16
_XID_OFF_THE_BUS = 79


class ProgressListener:
    """Is told of progress. This one keeps it to itself."""

    def started(self, node: str, runbook: str) -> None: ...

    def stepped(self, node: str, step: Step, seconds: float) -> None: ...

    def ended(self, attempt: Attempt) -> None: ...


@dataclass
class Execution(PlayObserver):
    store: Store
    settings: Settings
    inventory: Inventory
    executor: Executor
    claim: Claim
    incident: Incident
    attempt: Attempt
    listener: ProgressListener
    stopping: threading.Event
    _is_unwanted: bool = False
    _was_stopped: bool = False
    # How the latest step failed that did not get through to the node.
    _lost_touch: Stop | None = None
    _snapshots: dict[str, Any] = field(default_factory=dict)
    _phase_began: float = field(default_factory=time.monotonic)
    _asked_at: float = field(default_factory=time.monotonic)
    _renewed_at: float = field(default_factory=time.monotonic)

    def play(self, drain_wait: int | None) -> None:
        self.listener.started(self.incident.node, self.attempt.runbook)
        self._conclude(self.executor.run(self._play(drain_wait), self))

    def rejoin(self) -> None:
        """For an attempt whose runner has gone."""
        self._conclude(self.executor.rejoin(self._key, self) or PlayResult(killed=True))

    def on_result(self, result: Mapping[str, Any]) -> None:
        run = result.get("ansible_facts", {}).get(FACT) or ("stop_reason" in result and result.get("run"))
        # A rejoined play is told from its start.
        if run and len(run["steps"]) >= len(self.attempt.run.steps):
            self._advance(Run.from_dict(run))
            seen = {name: result[name] for name in ("snapshot", "snapshot_after") if result.get(name)}
            self._snapshots |= seen
            # The node has its own ledger, so a playbook need not stop for a moment's trouble here.
            with contextlib.suppress(StoreDown), self.store.writing() as tx:
                if tx.claims.renew(self.incident.id, self.claim):
                    tx.attempts.save(self.attempt, **seen)
        if "stop_reason" in result and "phase" in result:
            self._charge(result["phase"])
        if result.get("stop_reason") in codes(NODE_ACCESS_FAILURES):
            self._lost_touch = Stop(Reason(result["stop_reason"]), result["msg"])

    def should_stop(self) -> bool:
        if time.monotonic() - self._asked_at >= _HEARTBEAT_SECONDS:
            self._beat()
        # The task that requeues a job which our signal has ended would die with the service.
        may_finish = self.executor.outlives_runner or self.attempt.may_be_in_a_checkpoint_grace
        is_closing = self.stopping.is_set() and not may_finish
        self._was_stopped |= (self._is_unwanted or is_closing) and self.attempt.can_be_stopped
        return self._was_stopped

    def _beat(self) -> None:
        """Renews the claim, and learns whether a person or a guard has said stop."""
        try:
            with self.store.writing() as tx:
                is_ours = tx.claims.renew(self.incident.id, self.claim)
                self._is_unwanted = not is_ours or self._must_stop(tx)
            self._renewed_at = time.monotonic()
            if not is_ours and self.executor.outlives_runner:
                raise LeftRunning
        except StoreDown:
            # A pause could not be heard now, and another replica may take over.
            self._is_unwanted = (
                not self.executor.outlives_runner and time.monotonic() - self._renewed_at > self.claim.seconds / 2
            )
        self._asked_at = time.monotonic()

    def _must_stop(self, tx: Transaction) -> bool:
        gatekeeper = Admission(tx, self.settings, self.inventory)
        would_act = self.attempt.grant.acts and not self.attempt.grant.is_dry
        is_halted = would_act and gatekeeper.stops_repairs_of(self.incident.node)
        return is_halted or tx.incidents.is_cancel_requested(self.incident.id)

    @property
    def _key(self) -> str:
        return f"{self.incident.name}-{self.attempt.id}-{self.attempt.started_at:%f}"

    def _play(self, drain_wait: int | None) -> Play:
        grant, playbook = self.attempt.grant, self.attempt.runbook
        signals = self.incident.newest_signals(self.attempt.signals_seen)
        reported = _reported_gpus(signals)
        variables: dict[str, bool | int | str] = {
            "runbook_incident": self.incident.name,
            # The claim makes this the incident's only run, whatever an earlier one has left on the node.
            "runbook_supersedes": self.incident.name,
            "runbook_already_fenced": self.incident.has_fenced,
            "runbook_approved": grant.acts,
            "runbook_approved_when_down": grant.when_down,
            "runbook_was_silent": escalation.is_only_for_unreachable(self.incident, playbook),
            # Without these the inventory decides.
            **({} if grant.jobs is None else {"runbook_approved_jobs": " ".join(grant.jobs) or "none"}),
            **({"runbook_restart_hung_jobs": True} if grant.restarts_jobs else {}),
            **({"runbook_drain_wait": drain_wait} if drain_wait else {}),
            **({"runbook_reported_gpus": reported} if reported and self.attempt.is_inspection else {}),
            **({"runbook_system_uuid": uuid} if playbook == POWER_CYCLE and (uuid := self._system_uuid()) else {}),
            # A site's inventory must not turn an alert into a forced repair.
            "runbook_force": False,
            "runbook_take_over": False,
            "runbook_lift": False,
        }
        if is_site_runbook(playbook):
            playbook, variables["runbook_site"] = "site_runbook", playbook
        return Play(playbook, [self.incident.node], variables, grant.is_dry, self._key)

    def _system_uuid(self) -> str | None:
        """As the node last gave it. A dead node cannot, and a mistyped BMC address would cut another's power."""
        with self.store.reading() as tx:
            snapshot = tx.attempts.latest_snapshot(self.incident.node)
        return Identity(snapshot.system_uuid).uuid if snapshot else None

    def _conclude(self, played: PlayResult) -> None:
        outcome = self._unless_unrestored(outcome_of(played, self.incident.node, self.attempt.run))
        self._advance(outcome.run)
        # Its last results may have come after the word to stop.
        if outcome.reason is Reason.INTERRUPTED and self._was_stopped and self.attempt.can_be_stopped:
            outcome.reason, outcome.message = Reason.STOPPED, "It was stopped before it had acted, and goes on later."
        self._add_history(outcome.reason)
        # An outcome is worth waiting for the database: without it the next run has to find out again.
        deadline = time.monotonic() + self.claim.seconds
        while True:
            try:
                with self.store.writing() as tx:
                    if tx.claims.renew(self.incident.id, self.claim):
                        self._end(tx, outcome, played.output)
                return self.listener.ended(self.attempt)
            except StoreDown:
                if time.monotonic() > deadline or self.executor.closing.wait(1):
                    raise

    def _unless_unrestored(self, outcome: Outcome) -> Outcome:
        """A run that was turned away in its act is not over until its last step has restored the node."""
        lost, was_turned_away = self._lost_touch, outcome.status in (Status.BLOCKED, Status.CANCELLED)
        if not (lost and was_turned_away and self.attempt.is_past_the_drain):
            return outcome
        message = f"It stopped as {outcome.reason.value}, and could not restore the node. {lost.message}"
        # With the fence as it last knew it, so that the next run too finds it lifted, and puts up none.
        return Outcome(outcome.node, lost.reason.status, lost.reason, message, replace(outcome.run, fenced=True))

    def _add_history(self, reason: Reason) -> None:
        source, attempt = self.settings.prometheus, self.attempt
        if source and attempt.is_inspection and reason in (Reason.DIAGNOSED, Reason.UNREACHABLE):
            snapshot, now = Snapshot.from_dict(self._snapshots.get("snapshot", {})), self.store.clock()
            attempt.history = node_history.fetch(source, self.inventory, self.incident.node, attempt.run, snapshot, now)
            self._charge("history")

    def _end(self, tx: Transaction, outcome: Outcome, output: str) -> None:
        incident, attempt, run = self.incident, self.attempt, self.attempt.run
        if attempt.is_inspection:
            # A board brings its past along when it is moved, or its node is installed anew.
            boards = [board.identity for board in run.suspects if board.identity != board.pci]
            run.on_probation += tx.attempts.repairs_of(boards, run.probation_since)
        tx.attempts.end(attempt, outcome.reason, outcome.message, output=output, **self._snapshots)
        has_answered = outcome.reason not in (Reason.INTERRUPTED, Reason.STOPPED)
        examined_at = incident.examined_at or (tx.now if has_answered else None)
        tx.incidents.change(incident.id, activity=None, examined_at=examined_at)
        if outcome.reason.status.succeeded and not attempt.is_inspection:
            tx.approvals.use_up(incident.id)
            transitions.withdraw_request(tx, tx.incidents.get(incident.id))
        said = f"{attempt.runbook}: {outcome.reason.value}: {outcome.message}"
        tx.audit.record("ended", said, incident.id, incident.node)
        if peers := self._peers():
            tx.signals.set_peers(incident.id, peers)
        if not attempt.is_inspection:
            tx.incidents.wake([BlockReason.BUDGET_IN_REPAIR, BlockReason.BUDGET_OUT_OF_SERVICE])

    def _peers(self) -> set[str]:
        """The other nodes of the jobs on a faulty node."""
        run, found = self.attempt.run, set()
        jobs = run.jobs if run.node_is_down or (run.diagnosis and run.diagnosis.faults) else []
        for name in (name for job in jobs if job.nodes > 1 for name in expand_hostlist(job.node_list)):
            with contextlib.suppress(BadInput):
                found.add(self.inventory.resolve(name))
        return found - {self.incident.node}

    def _advance(self, run: Run) -> None:
        known, self.attempt.run = len(self.attempt.run.steps), run
        for step in run.steps[known:]:
            self.listener.stepped(self.incident.node, step, self._charge(step.phase))

    def _charge(self, phase: str) -> float:
        """A phase's time includes whatever came since the one before, such as Ansible's start or a hook."""
        now = time.monotonic()
        seconds, self._phase_began = now - self._phase_began, now
        self.attempt.phases[phase] = round(self.attempt.phases.get(phase, 0) + seconds, 2)
        return seconds


def outcome_of(played: PlayResult, node: str, so_far: Run) -> Outcome:
    published = played.artifacts.get("gpu_runbooks", {}).get(node)
    if published:
        return Outcome.from_dict(published)
    reason, message = _without_outcome(played, node)
    return Outcome(node, reason.status, reason, message, so_far)


def _without_outcome(played: PlayResult, node: str) -> tuple[Reason, str]:
    if played.bad_settings:
        return (Reason.BAD_SETTING, f"An inventory variable of {node} is wrong: {'; '.join(played.bad_settings)}")
    if played.killed:
        return Reason.INTERRUPTED, "The playbook or its runner was killed. Run again to go on."
    if played.unreachable:
        return Reason.UNREACHABLE, f"{node} stopped answering during a site's task. Check it and run again."
    cause = "it passed playbook_timeout" if played.timed_out else ansible.complaint(played.output)
    return Reason.NO_OUTCOME, f"The playbook gave no outcome for {node}, which is a failure: {cause}"


def _reported_gpus(signals: Sequence[Signal]) -> str:
    """A signal names a GPU only by UUID, PCI address or index, so none of this is text from outside."""
    names = sorted({signal.gpu for signal in signals if signal.gpu})[:_GPUS_REPORTED]
    is_one_lost = any(signal.fault is Fault.GPU_LOST or signal.xid == _XID_OFF_THE_BUS for signal in signals)
    return " ".join([*names, "lost"] if is_one_lost else names)
