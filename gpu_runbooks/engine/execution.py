"""Runs one attempt's playbook, and stores its progress and outcome."""

from __future__ import annotations

import contextlib
import re
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from ansible_collections.gpu.runbooks.plugins.module_utils.components.nvidia.node_checks import fewer_than_like_nodes
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis, Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_report import JOB_ID
from ansible_collections.gpu.runbooks.plugins.module_utils.model.marker import is_board_id
from ansible_collections.gpu.runbooks.plugins.module_utils.model.node_history import KnownGpu
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason, Status, Stop, codes
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import FACT, Outcome, Run, Step
from ansible_collections.gpu.runbooks.plugins.module_utils.model.runbooks import POWER_CYCLE, is_site_runbook
from ansible_collections.gpu.runbooks.plugins.module_utils.model.settings import Settings as NodeSettings
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Snapshot
from ansible_collections.gpu.runbooks.plugins.module_utils.power.bmc import Identity

from ..executors.executor import Executor, LeftRunning, Play, PlayObserver, PlayResult
from ..inventory import ansible
from ..inventory.hosts import Inventory
from ..model.attempt import NODE_ACCESS_FAILURES, Attempt
from ..model.incident import BlockReason, Incident
from ..model.investigation import JobSignal
from ..model.order import Variables
from ..model.signal import Fault, Signal
from ..settings import Settings
from ..store.audit import RUNNER
from ..store.claims import Claim
from ..store.database import Store, StoreDown, Transaction
from ..telemetry import node_history
from . import escalation, job_intake, messages, orders, reconciler, transitions
from .admission import Admission

# After this long the provider has had time to repair a board.
_RETURNED_BOARDS_KEPT = timedelta(days=30)
_SLOW_PART = re.compile(r"[\w:/.-]+<\d+", re.ASCII)
_WAIT_FOR_ROOM = (BlockReason.BUDGET_IN_REPAIR, BlockReason.BUDGET_OUT_OF_SERVICE, BlockReason.ROLLOUT_WAITS)
_HEARTBEAT_SECONDS = 1
_GPUS_REPORTED = 16
_XID_OFF_THE_BUS = 79


class ProgressListener:
    """Receives progress for display or metrics. This base class ignores it."""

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
    by_command: bool = False
    _stop_requested: bool = False
    _was_stopped: bool = False
    # The failure of the latest step that did not get through to the node.
    _access_failure: Stop | None = None
    _snapshots: dict[str, Any] = field(default_factory=dict)
    _phase_began: float = field(default_factory=time.monotonic)
    _heartbeat_at: float = field(default_factory=time.monotonic)
    _renewed_at: float = field(default_factory=time.monotonic)

    def play(self, drain_wait: int | None) -> None:
        self.listener.started(self.incident.node, self.attempt.runbook)
        self._conclude(self.executor.run(self._play(drain_wait), self))

    def rejoin(self) -> None:
        """Takes over the playbook of an attempt whose runner has died."""
        self._conclude(self.executor.rejoin(self._key, self) or PlayResult(killed=True))

    def on_result(self, result: Mapping[str, Any]) -> None:
        run = result.get("ansible_facts", {}).get(FACT) or ("stop_reason" in result and result.get("run"))
        # A rejoined playbook replays its results from the start. Skip those that are older than the stored run.
        if run and len(run["steps"]) >= len(self.attempt.run.steps):
            self._advance(Run.from_dict(run))
            seen = {name: result[name] for name in ("snapshot", "snapshot_after") if result.get(name)}
            self._snapshots |= seen
            # The node has its own ledger, so a short database outage need not stop the playbook.
            with contextlib.suppress(StoreDown), self.store.writing() as tx:
                if tx.claims.renew(self.incident.id, self.claim):
                    tx.attempts.save(self.attempt, **seen)
        if "stop_reason" in result and "phase" in result:
            self._add_phase_time(result["phase"])
        if result.get("stop_reason") in codes((*NODE_ACCESS_FAILURES, Reason.SCHEDULER_UNAVAILABLE)):
            self._access_failure = Stop(Reason(result["stop_reason"]), result["msg"])

    def should_stop(self) -> bool:
        if time.monotonic() - self._heartbeat_at >= _HEARTBEAT_SECONDS:
            self._heartbeat()
        # Stopping now would lose the requeue of a job that our checkpoint signal has ended.
        may_finish = self.executor.outlives_runner or self.attempt.may_be_in_a_checkpoint_grace
        is_closing = self.stopping.is_set() and not may_finish
        self._was_stopped |= (self._stop_requested or is_closing) and self.attempt.can_be_stopped
        return self._was_stopped

    def _heartbeat(self) -> None:
        """Renews the claim, and checks whether a cancellation, a pause or a breaker should stop the playbook."""
        try:
            with self.store.writing() as tx:
                is_ours = tx.claims.renew(self.incident.id, self.claim)
                self._stop_requested = not is_ours or self._must_stop(tx)
            self._renewed_at = time.monotonic()
            if not is_ours and self.executor.outlives_runner:
                raise LeftRunning
        except StoreDown:
            # Another replica may take the claim soon.
            is_expiring = time.monotonic() - self._renewed_at > self.claim.seconds / 2
            self._stop_requested = is_expiring and not self.executor.outlives_runner
            # A database whose disk is full can still be read.
            with contextlib.suppress(StoreDown), self.store.reading() as tx:
                self._stop_requested |= self._must_stop(tx)
        self._heartbeat_at = time.monotonic()

    def _must_stop(self, tx: Transaction) -> bool:
        admission = Admission(tx, self.settings, self.inventory)
        # Without approval to act, a playbook would still fence the node. One that finishes a repair must go on.
        incident = self.incident
        must_finish = incident.cancelled_by or incident.was_interrupted_mid_repair
        is_fenced = incident.may_be_fenced and (incident.has_fenced or incident.was_seen_out_of_service or must_finish)
        would_fence = not (self.attempt.is_inspection or is_fenced)
        would_change = (self.attempt.grant.acts or would_fence) and not self.attempt.grant.is_dry
        is_halted = would_change and (admission.stops_repairs_of(incident.node) or admission.stops_rollout_of(incident))
        # A playbook that was started after the cancellation is there to restore the node.
        return is_halted or tx.incidents.is_overruled(incident)

    @property
    def _key(self) -> str:
        return f"{self.incident.name}-{self.attempt.id}-{self.attempt.started_at:%f}"

    def _play(self, drain_wait: int | None) -> Play:
        grant, playbook = self.attempt.grant, self.attempt.runbook
        reported = _reported_gpus(self.incident.newest_signals(self.attempt.signals_seen))
        # What an order's playbook is told must not rest on an earlier fence, which a person may have lifted since.
        incident = self.incident.since_order
        # The node has reported it, so only a UUID goes into a variable.
        old_boot = Identity(incident.boot_before_reboot(playbook)).uuid
        # The node may have lost its ledger, and with it any sign that it is fenced.
        only_releases = incident.was_found_healthy_and_fenced
        variables: Variables = {
            "runbook_incident": incident.run_name,
            # The claim makes this the incident's only run, whatever an earlier one has left on the node.
            "runbook_supersedes": incident.run_name,
            # After a cancellation a playbook runs only to restore the node, and must not take it out of service.
            "runbook_already_fenced": incident.has_fenced or bool(incident.cancelled_by) or only_releases,
            "runbook_may_be_fenced": incident.may_have_fenced_unreported or incident.was_found_healthy_and_unfinished,
            "runbook_only_if_out": incident.was_seen_out_of_service and not incident.is_spare,
            "runbook_approved": grant.acts,
            "runbook_approved_when_down": grant.when_down,
            "runbook_has_acted": incident.was_cut_short_after_its_act(playbook),
            "runbook_rebooted_from": old_boot or "",
            "runbook_was_silent": escalation.is_only_for_unreachable(incident, playbook),
            # Where one of these is left out, the inventory's value applies.
            **({} if grant.jobs is None else {"runbook_approved_jobs": " ".join(grant.jobs) or "none"}),
            **({"runbook_restart_hung_jobs": True} if grant.restarts_jobs else {}),
            **({"runbook_drain_wait": drain_wait} if drain_wait else {}),
            **({"runbook_reported_gpus": reported} if reported and self.attempt.is_inspection else {}),
            **({"runbook_system_uuid": uuid} if playbook == POWER_CYCLE and (uuid := self._system_uuid()) else {}),
            **({"runbook_returned_boards": boards} if (boards := self._returned_boards()) else {}),
            **({"runbook_slow_parts": parts} if (parts := self._slow_parts()) else {}),
            **({"runbook_drops_change": True} if incident.has_dropped_its_change else {}),
            # A site's inventory must not turn an alert into a forced repair.
            "runbook_force": False,
            "runbook_take_over": False,
            "runbook_lift": False,
        }
        if incident.active_order and not self.attempt.is_inspection:
            variables |= orders.variables_of(incident.active_order, incident)
        if is_site_runbook(playbook):
            playbook, variables["runbook_site"] = "site_runbook", playbook
        return Play(playbook, [incident.node], variables, grant.is_dry, self._key)

    def _returned_boards(self) -> str:
        """The faulty GPUs that replacements have given back lately. The cloud may hand one to any other node."""
        with self.store.reading() as tx:
            return " ".join(filter(is_board_id, tx.attempts.returned_boards(tx.now - _RETURNED_BOARDS_KEPT)))

    def _slow_parts(self) -> str:
        """What a slow job's investigation has found. A node has reported the names, so only plain ones are passed."""
        with self.store.reading() as tx:
            parts = tx.investigations.slow_parts(self.incident.id, self.incident.node, self.incident.opened_at)
        return " ".join(it for it in parts.split() if _SLOW_PART.fullmatch(it))

    def _system_uuid(self) -> str | None:
        """The node's last known UUID. The playbook compares it with the BMC's, so a wrong address cuts no power."""
        with self.store.reading() as tx:
            snapshot = tx.attempts.latest_snapshot(self.incident.node)
        return Identity(snapshot.system_uuid).uuid if snapshot else None

    def _conclude(self, play_result: PlayResult) -> None:
        outcome = self._fail_if_unrestored(outcome_of(play_result, self.incident.node, self.attempt.run))
        if outcome.reason is Reason.FENCE_LIFTED and self.incident.cancelled_by and not self.incident.has_fenced:
            outcome.reason, outcome.run.scheduler_read = Reason.STOPPED, True
            outcome.message = "The incident is cancelled and the node is in service, so nothing is left to undo."
        self._advance(outcome.run)
        # Check again: results that came after the stop request may show that the repair had begun.
        if outcome.reason is Reason.INTERRUPTED and self._was_stopped and self.attempt.can_be_stopped:
            outcome.reason, outcome.message = (
                Reason.STOPPED,
                "The playbook was stopped before its repair began. It runs again later.",
            )
        if not self.by_command:
            goes_on = outcome.status in reconciler.WAITS
            outcome.message = messages.for_the_service(outcome.message, self.incident, goes_on=goes_on)
        self._add_history(outcome.reason)
        # Wait for the database: if the outcome is lost, the next run has to work it out again.
        deadline = time.monotonic() + self.claim.seconds
        while True:
            try:
                with self.store.writing() as tx:
                    if tx.claims.renew(self.incident.id, self.claim):
                        self._end(tx, outcome, play_result.output)
                return self.listener.ended(self.attempt)
            except StoreDown:
                if time.monotonic() > deadline or self.executor.closing.wait(1):
                    raise

    def _fail_if_unrestored(self, outcome: Outcome) -> Outcome:
        """Reports a run that was blocked mid-repair and could not restore the node as an outage, to be retried."""
        failure, was_blocked = self._access_failure, outcome.status in (Status.BLOCKED, Status.CANCELLED)
        # An undrain leaves the reservation, also that of an earlier run.
        has_fenced = self.incident.has_fenced or any(step.phase == "fence" for step in outcome.run.steps)
        may_be_reserved = outcome.reason is Reason.FENCE_LIFTED and has_fenced
        if not (failure and was_blocked and (self.attempt.is_past_the_drain or may_be_reserved)):
            return outcome
        message = f"The playbook stopped as {outcome.reason.value}, and could not restore the node. {failure.message}"
        # Keep `fenced` set, so that the next run also sees that the fence was lifted and does not fence again.
        return Outcome(outcome.node, failure.reason.status, failure.reason, message, replace(outcome.run, fenced=True))

    def _add_history(self, reason: Reason) -> None:
        source, attempt = self.settings.prometheus, self.attempt
        if source and attempt.is_inspection and reason in (Reason.DIAGNOSED, Reason.UNREACHABLE):
            snapshot, now = Snapshot.from_dict(self._snapshots.get("snapshot", {})), self.store.clock()
            attempt.history = node_history.fetch(source, self.inventory, self.incident.node, attempt.run, snapshot, now)
            self._add_phase_time("history")

    def _end(self, tx: Transaction, outcome: Outcome, output: str) -> None:
        incident, attempt, run = self.incident, self.attempt, self.attempt.run
        if attempt.is_inspection:
            # A GPU keeps its repair history when it moves to another node, or when its node is reinstalled.
            run.on_probation += tx.attempts.repairs_of(attempt.suspect_boards, run.probation_since)
            self._add_lost_repairs(tx, run.diagnosis)
            self._compare_with_like_nodes(tx, outcome)
            if run.domain or self._snapshots.get("snapshot", {}).get("gpus"):
                tx.domains.set(incident.node, run.domain)
        elif not incident.was_diagnosed:
            self._add_lost_repairs(tx, run.remaining or run.diagnosis)
        tx.attempts.end(attempt, outcome.reason, outcome.message, output=output, **self._snapshots)
        has_answered = outcome.reason not in (Reason.INTERRUPTED, Reason.STOPPED)
        examined_at = incident.examined_at or (tx.now if has_answered else None)
        tx.incidents.change(incident.id, activity=None, examined_at=examined_at)
        if outcome.reason.status.succeeded and not attempt.is_inspection:
            tx.approvals.expire_granted(incident.id)
            transitions.withdraw_request(tx, tx.incidents.get(incident.id))
        detail = f"{attempt.runbook}: {outcome.reason.value}: {outcome.message}"
        tx.audit.record("ended", detail, incident.id, incident.node)
        if attempt.has_released and outcome.status is Status.RECOVERED and not attempt.grant.is_dry:
            transitions.record_release(tx, incident)
        if peers := self._peers():
            tx.signals.set_peers(incident.id, peers)
        if not attempt.is_inspection:
            tx.incidents.wake(_WAIT_FOR_ROOM)
        elif any(signal.fault is Fault.JOB_STALL for signal in incident.newest_signals(attempt.signals_seen)):
            # The cause of a stall is seldom on the node that reports it.
            stalled = (it for it in run.jobs if it.nodes > 1 and JOB_ID.fullmatch(it.id))
            signals = [JobSignal(job=it.id.partition("+")[0], user=it.owner, fault=Fault.JOB_STALL) for it in stalled]
            job_intake.receive(tx, signals, RUNNER, self.settings.jobs)

    def _add_lost_repairs(self, tx: Transaction, found: Diagnosis | None) -> None:
        """Puts on probation the node's earlier repairs that its ledger no longer has."""
        run = self.attempt.run
        if not (found and found.faults):
            return
        # A run that began on a dead node has neither its suspects nor the site's probation.
        since = run.probation_since if run.diagnosis else tx.now.timestamp() - NodeSettings.probation
        seen = run if run.diagnosis else replace(run, suspects=[KnownGpu(it.gpu, "") for it in found.faults if it.gpu])
        own = [] if self.attempt.is_inspection else [it.id for it in self.incident.attempts]
        earlier = (it for it in tx.attempts.recent_repairs(self.incident.node, since) if it.id not in own)
        run.on_probation += [it for it in escalation.already_tried(earlier, seen) if it not in run.on_probation]

    def _compare_with_like_nodes(self, tx: Transaction, outcome: Outcome) -> None:
        """With no count in the inventory or the scheduler, only other nodes can show that half the GPUs are gone."""
        node, run, gpus = self.incident.node, self.attempt.run, self._snapshots.get("snapshot", {}).get("gpus")
        has_record = run.scheduler_gpus or self.inventory.has_gpu_count(node)
        if has_record or not (gpus and run.diagnosis and run.diagnosis.verdict is Verdict.HEALTHY):
            return
        model = gpus[0].get("name") or ""
        counts = tx.attempts.gpu_counts(model) | {node: run.gpu_count}
        if fewer := fewer_than_like_nodes(model, run.gpu_count, Counter(counts.values())):
            run.diagnosis = run.diagnosis.adding([fewer])
            outcome.message = f"The verdict is {fewer.verdict.value}: {run.diagnosis.summary}."

    def _peers(self) -> set[str]:
        """The other nodes of the jobs that run on this node, if this node is faulty."""
        run = self.attempt.run
        jobs = run.jobs if run.node_is_down or (run.diagnosis and run.diagnosis.faults) else []
        return self.inventory.nodes_of(jobs) - {self.incident.node}

    def _advance(self, run: Run) -> None:
        known, self.attempt.run = len(self.attempt.run.steps), run
        for step in run.steps[known:]:
            self.listener.stepped(self.incident.node, step, self._add_phase_time(step.phase))

    def _add_phase_time(self, phase: str) -> float:
        """Adds the time since the previous phase ended to `phase`. That includes Ansible's start-up and any hooks."""
        now = time.monotonic()
        seconds, self._phase_began = now - self._phase_began, now
        self.attempt.phases[phase] = round(self.attempt.phases.get(phase, 0) + seconds, 2)
        return seconds


def outcome_of(play_result: PlayResult, node: str, last_run: Run) -> Outcome:
    published = play_result.artifacts.get("gpu_runbooks", {}).get(node)
    if published:
        return Outcome.from_dict(published)
    reason, message = _without_outcome(play_result, node)
    return Outcome(node, reason.status, reason, message, last_run)


def _without_outcome(play_result: PlayResult, node: str) -> tuple[Reason, str]:
    if play_result.bad_settings:
        return (Reason.BAD_SETTING, f"An inventory variable of {node} is wrong: {'; '.join(play_result.bad_settings)}")
    if play_result.killed:
        return Reason.INTERRUPTED, "The playbook or its runner was killed. Run again to resume."
    if play_result.unreachable:
        return Reason.UNREACHABLE, f"{node} stopped answering during a site's task. Check it and run again."
    cause = "it ran past playbook_timeout" if play_result.timed_out else ansible.complaint(play_result.output)
    return Reason.NO_OUTCOME, f"The playbook gave no outcome for {node}, which is a failure: {cause}"


def _reported_gpus(signals: Sequence[Signal]) -> str:
    """The GPUs that the signals name. Each is a validated UUID, PCI address or index, so it is safe as a variable."""
    names = sorted({signal.gpu for signal in signals if signal.gpu})[:_GPUS_REPORTED]
    is_one_lost = any(signal.fault is Fault.GPU_LOST or signal.xid == _XID_OFF_THE_BUS for signal in signals)
    return " ".join([*names, "lost"] if is_one_lost else names)
