"""An incident: every signal and every attempt for one node, from the first alert to the end."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum, auto
from itertools import groupby, takewhile

from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.ladder import is_repair
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from ansible_collections.gpu.runbooks.plugins.module_utils.model.runbooks import MITIGATIONS

from .approval import Approval, ApprovalStatus
from .attempt import UNSTOPPABLE, Attempt
from .order import Order
from .signal import Runbook, Signal
from .telemetry import History

# A run that ends with one of these reasons may have fenced the node without reporting it.
_MAY_HAVE_FENCED = (Reason.INTERRUPTED, Reason.STOPPED, Reason.NO_OUTCOME, Reason.SCHEDULER_UNAVAILABLE, None)


class BlockReason(StrEnum):
    """The fleet guard that an incident waits for. The values are public, like the runbooks' reason codes."""

    PAUSED = auto()
    BREAKER_OPEN = auto()
    OTHERS_UNEXAMINED = auto()
    BUDGET_INVESTIGATIONS = auto()
    BUDGET_IN_REPAIR = auto()
    BUDGET_OUT_OF_SERVICE = auto()
    OBSERVING = auto()
    EXECUTOR_UNAVAILABLE = auto()
    ROLLOUT_WAITS = auto()


class State(StrEnum):
    OPEN = auto()
    WAITING = auto()
    RECOVERED = auto()
    NO_ACTION = auto()
    MITIGATED = auto()
    HELD = auto()
    CANCELLED = auto()


SUCCESS_STATES = (State.RECOVERED, State.MITIGATED, State.NO_ACTION)
# The report recognises stored incidents by this start of their message, so never reword it.
LEFT_THE_INVENTORY = "The node has left the inventory."


class EndReason(StrEnum):
    """The runner's own reasons to end an incident. The values are public, like the runbooks' reason codes."""

    ONLY_INVESTIGATED = auto()
    NEEDS_A_PERSON = auto()
    JOB_SLOWED = auto()
    DEGRADED = auto()
    APPROVAL_REJECTED = auto()
    APPROVAL_EXPIRED = auto()
    CANCELLED = auto()
    JOINED = auto()
    NOT_IN_INVENTORY = auto()


class Activity(StrEnum):
    """The kind of playbook that is running for an incident."""

    # Stored in the database under its earlier name.
    INSPECT = "look"
    REPAIR = auto()


@dataclass
class Incident:
    id: int
    node: str
    state: State
    opened_at: datetime
    version: int = 0
    reason: str = ""
    message: str = ""
    wake_at: datetime | None = None
    ended_at: datetime | None = None
    # `store.tables.incidents` describes the fields from here to `claim`.
    examined_at: datetime | None = None
    confirmed_at: datetime | None = None
    is_out: bool = False
    returned_at: datetime | None = None
    cancelled_by: str | None = None
    order: Order | None = None
    has_been_held: bool = False
    on_hold_at: datetime | None = None
    listens_to: str | None = None
    claim: str | None = None
    signals: list[Signal] = field(default_factory=list)
    # Job stalls that were reported on other nodes and are caused by this node's fault.
    related: list[Signal] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    approvals: list[Approval] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The incident's name in the node's ledger and fence. The id alone repeats in a new database."""
        return f"{self.id}-{self.opened_at.microsecond % 0x10000:04x}"

    @property
    def run_name(self) -> str:
        """The name that a playbook gets. An order starts afresh, so a repair that has failed before may be ordered."""
        return f"{self.name}.{self.order.after}" if self.order and self.order.after else self.name

    @property
    def has_dropped_its_change(self) -> bool:
        """A rollout has fenced the node, and has given way to a repair before any change."""
        return bool(self.order and self.order.rollout and self.order.is_done) and not self.has_begun_change

    @property
    def has_begun_change(self) -> bool:
        return any(it.runbook == Runbook.MAINTAIN and it.is_past_the_drain for it in self.attempts)

    @property
    def failed_order(self) -> Order | None:
        """A person's order that has left the incident held, with nothing run since."""
        if not self.order or self.order.rollout or not self.repairs:
            return None
        last = self.repairs[-1]
        is_its_run = last.runbook == self.order.runbook and last in self.attempts[self.order.after :]
        return self.order if is_its_run and last.reason and not last.reason.status.succeeded else None

    @property
    def repairs(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if not attempt.is_inspection]

    @property
    def active_order(self) -> Order | None:
        return self.order if self.order and not self.order.is_done else None

    @property
    def since_order(self) -> Incident:
        """The incident without the attempts that came before its active order."""
        return replace(self, attempts=self.attempts[self.order.after :]) if self.order and self.active_order else self

    @property
    def was_diagnosed(self) -> bool:
        """False if every inspection found the node dead."""
        return any(it.is_inspection and it.run.diagnosis for it in self.attempts)

    @property
    def diagnosis(self) -> Diagnosis | None:
        """That of the latest inspection."""
        return next((it.run.diagnosis for it in reversed(self.attempts) if it.is_inspection), None)

    @property
    def has_faults(self) -> bool:
        return bool(self.diagnosis and self.diagnosis.faults)

    @property
    def is_unresolved(self) -> bool:
        return bool(self.listens_to or self.is_out)

    @property
    def runbooks(self) -> list[str]:
        """The repair runbooks that were tried, in order. Resuming a runbook after a wait does not list it twice."""
        return [runbook for runbook, _ in groupby(attempt.runbook for attempt in self.repairs)]

    @property
    def signals_inspected(self) -> int:
        return max((attempt.signals_seen for attempt in self.attempts if attempt.is_inspection), default=0)

    @property
    def has_uninspected_signals(self) -> bool:
        """Whether a signal has come that calls for another inspection.

        Two kinds do not: one that came before the latest attempt and repeats an inspected subject, and one that
        duplicates an earlier signal.
        """
        inspected, seen = self.signals_inspected, self.attempts[-1].signals_seen
        subjects, known = {it.subject for it in self.signals[:inspected]}, set(self.signals[:seen])
        has_new_subject = any(it.runbook or it.subject not in subjects for it in self.signals[inspected:seen])
        return has_new_subject or not all(it.echoes(known) for it in self.signals[seen:])

    @property
    def was_reported_since_its_last_run(self) -> bool:
        return bool(self.attempts) and len(self.signals) > self.attempts[-1].signals_seen

    def newest_signals(self, until: int) -> list[Signal]:
        """The signals among the first `until` that no earlier attempt had seen."""
        seen = max((attempt.signals_seen for attempt in self.attempts if attempt.signals_seen < until), default=0)
        return self.signals[seen:until]

    @property
    def has_fenced(self) -> bool:
        """Whether our fence should be in place. If it is missing all the same, a person has lifted it."""
        for attempt in reversed(self.repairs):
            run = attempt.run
            if attempt.reason is Reason.INTERRUPTED and not (run.fenced or attempt.has_released):
                # If it had lost its fence, the next run must report that and end the reservation.
                if not attempt.grant.is_dry and any(step.phase == "fence" for step in run.steps):
                    return True
            elif run.fenced or attempt.reason is Reason.FOREIGN_FENCE or attempt.has_released:
                return run.fenced
        return False

    @property
    def may_have_fenced_unreported(self) -> bool:
        """Whether a repair since the last release ended without reporting if it had fenced the node."""
        ended = (it for it in reversed(self.repairs) if it.reason and not it.grant.is_dry)
        return any(it.reason in _MAY_HAVE_FENCED for it in takewhile(lambda it: not it.has_released, ended))

    @property
    def may_be_fenced(self) -> bool:
        """Whether our fence may be in place. True also if an interrupted run has left that unknown."""
        for attempt in reversed(self.attempts):
            run = attempt.run
            if attempt.grant.is_dry or attempt.runbook in MITIGATIONS:
                continue
            is_known = run.scheduler_read or attempt.has_released or attempt.reason is Reason.FENCE_LIFTED
            if run.fenced_by_anyone or is_known:
                return run.fenced
            if not attempt.is_inspection and attempt.reason in _MAY_HAVE_FENCED:
                return True
        return False

    @property
    def has_begun_repair(self) -> bool:
        """Whether a real repair may have fenced the node, so that the incident cannot end as merely observed."""
        return self.may_be_fenced and any(not attempt.grant.is_dry for attempt in self.repairs)

    @property
    def was_seen_out_of_service(self) -> bool:
        """Whether the node is a spare, or the last reading of the scheduler found it fenced by anyone.

        Repairing such a node costs no capacity.
        """
        readings = (it.run for it in reversed(self.attempts) if it.is_inspection or it.run.scheduler_read)
        return next((run.fenced_by_anyone for run in readings), False) or self.is_spare

    @property
    def was_found_healthy_and_fenced(self) -> bool:
        """Whether the latest attempt that got anywhere was an inspection that found no fault, but a fence of ours."""
        return bool(self._healthy_inspection and self._healthy_inspection.fenced)

    @property
    def was_found_healthy_and_unfinished(self) -> bool:
        """The same for a repair that was open in the node's ledger. The scheduler may not have answered."""
        return bool(self._healthy_inspection and self._healthy_inspection.unfinished)

    @property
    def _healthy_inspection(self) -> Run | None:
        ended = next((it for it in reversed(self.attempts) if it.reason and (it.is_inspection or it.run.steps)), None)
        run = ended.run if ended and ended.is_inspection else None
        return run if run and run.diagnosis and not run.diagnosis.faults else None

    @property
    def is_spare(self) -> bool:
        """Whether the node is an idle hot spare, which counts against no out-of-service budget."""
        conclusive = (it.run for it in reversed(self.attempts) if it.run.scheduler_read or it.run.fenced)
        return next((run.is_spare for run in conclusive), False)

    @property
    def was_interrupted_mid_repair(self) -> bool:
        """Whether an outage ended a run after its drain, so that the node may still have to be restored."""
        return any(it.is_past_the_drain for it in self._cut_short)

    @property
    def may_need_rollback(self) -> bool:
        """A killed run may have got further than its stored steps show, if the database was down at the time."""
        killed = (it for it in self._cut_short if it.reason is Reason.INTERRUPTED and it.runbook not in UNSTOPPABLE)
        return self.was_interrupted_mid_repair or any(it.grant.acts and not it.grant.is_dry for it in killed)

    def was_cut_short_after_its_act(self, runbook: str) -> bool:
        """Whether a run of this repair made its act, and an outage ended it before it had a result."""
        return is_repair(runbook) and any(it.runbook == runbook and it.run.acted for it in self._cut_short)

    def boot_before_reboot(self, runbook: str) -> str | None:
        """The boot in which a run was to reboot the node, if that run was cut short before it saw another."""
        cut_short = (it for it in self.repairs if it.hit_outage or it.reason is Reason.LEASE_LOST)
        due = (it for it in cut_short if it.grant.acts and it.is_past_the_drain and it.run.acts)
        reboots = (it for it in due if it.runbook == runbook == Runbook.DRAIN_AND_REBOOT and not it.run.acted)
        return next((it.run.boot_id for it in reboots), None)

    @property
    def _cut_short(self) -> list[Attempt]:
        """The latest attempts that an outage ended, ignoring those that never got to the node."""
        ended = (it for it in reversed(self.attempts) if not it.has_left_the_node_as_it_was)
        return list(takewhile(lambda it: it.hit_outage, ended))

    @property
    def outage_began_at(self) -> datetime | None:
        """When the current streak of attempts that hit an outage had its first failure. None without such a streak."""
        streak = takewhile(lambda it: it.hit_outage, reversed(self.attempts))
        return min((attempt.ended_at for attempt in streak if attempt.ended_at), default=None)

    @property
    def is_unreachable(self) -> bool:
        """Whether an inspection found the node unreachable, and no run has reached it since."""
        conclusive = (it for it in reversed(self.attempts) if it.run.diagnosis or it.found_unreachable)
        return next((attempt.found_unreachable for attempt in conclusive), False)

    @property
    def running(self) -> Attempt | None:
        return next((attempt for attempt in self.attempts[-1:] if attempt.reason is None), None)

    @property
    def pending_request(self) -> Approval | None:
        return next((approval for approval in self.approvals if approval.status is ApprovalStatus.PENDING), None)

    @property
    def active_rejection(self) -> Approval | None:
        """The latest approval request, if it was rejected and no new signal has asked for one of its runbooks since."""
        last = self.approvals[-1] if self.approvals else None
        if last is None or last.status is not ApprovalStatus.REJECTED:
            return None
        earlier, later = self.signals[: last.signals_seen], self.signals[last.signals_seen :]
        is_asked_for = any(it.runbook in last.plan and (it.started_at is None or it not in earlier) for it in later)
        return None if is_asked_for else last

    @property
    def waiting_since(self) -> datetime:
        """When the current streak of attempts with the same reason code began."""
        streak = takewhile(lambda it: it.reason is self.attempts[-1].reason, reversed(self.attempts))
        return min((attempt.started_at for attempt in streak), default=self.opened_at)

    @property
    def findings(self) -> list[str]:
        """The messages of the first diagnosis that found anything."""
        diagnoses = [attempt.run.diagnosis for attempt in self.attempts if attempt.run.diagnosis]
        if diagnoses:
            return next(([it.message for it in each.findings] for each in diagnoses if each.findings), ["no fault"])
        was_unreachable = any(attempt.reason in (Reason.UNREACHABLE, Reason.SSH_DOWN) for attempt in self.attempts)
        return ["the node does not answer"] * was_unreachable

    @property
    def history(self) -> History | None:
        """The metrics of the first inspection that dated the fault, or else those of the latest."""
        histories = [attempt.history for attempt in self.attempts if attempt.history]
        return next((it for it in histories if it.began_at), histories[-1] if histories else None)

    @property
    def is_only_observed(self) -> bool:
        return all(attempt.grant.is_dry for attempt in self.attempts)


@dataclass(frozen=True, slots=True)
class PastIncident:
    """An incident reduced to its node and times, as `import` reads it and as `risk` and `replay` use it."""

    node: str
    started_at: datetime
    # None while it is open.
    resolved_at: datetime | None = None
    fault: str | None = None
    rack: str | None = None
