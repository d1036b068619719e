"""One run of one playbook for an incident, and what it is permitted to do."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Fate
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason, Status
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run

from .approval import disrupted_job_ids
from .signal import Runbook
from .telemetry import History

# A step could not get through to the node or its ledger. Such failures are often transient.
NODE_ACCESS_FAILURES = (Reason.UNREACHABLE, Reason.STEP_FAILED, Reason.LEDGER_UNUSABLE)
_OUTAGES = (*NODE_ACCESS_FAILURES, Reason.SCHEDULER_UNAVAILABLE, Reason.NO_OUTCOME, Reason.INTERRUPTED)
# These runbooks have no drain phase, so they act as soon as their pre-check is over.
UNSTOPPABLE = (Runbook.POWER_CAP, Runbook.QUARANTINE, Runbook.RMA)


@dataclass(frozen=True)
class Grant:
    """What one playbook run is permitted to do. Any run may fence, restore, validate and release its node."""

    # It may carry out its repair, such as the reset or the reboot.
    acts: bool = False
    # It may do so even if the node does not answer.
    when_down: bool = False
    restarts_jobs: bool = False
    # It runs in check mode.
    is_dry: bool = False
    # The plan ids of the jobs that an approval allows to be requeued or ended. None if no approval limits them.
    jobs: list[str] | None = None

    @classmethod
    def dry(cls) -> Grant:
        return cls(acts=True, when_down=True, restarts_jobs=True, is_dry=True)

    def allows_more_than(self, earlier: Grant) -> bool:
        has_more_jobs = earlier.jobs is not None and (self.jobs is None or not set(self.jobs) <= set(earlier.jobs))
        flags = ("acts", "when_down", "restarts_jobs", "is_dry")
        return has_more_jobs or any(getattr(self, flag) > getattr(earlier, flag) for flag in flags)

    @property
    def description(self) -> str:
        return ", in check mode" if self.is_dry else "" if self.acts else ", without approval to act"


@dataclass
class Attempt:
    """One run of one playbook. The attempt is stored before the playbook starts, and again after each step."""

    id: int
    runbook: str
    started_at: datetime
    # How many signals the incident had when the attempt started.
    signals_seen: int
    run: Run
    grant: Grant
    ended_at: datetime | None = None
    reason: Reason | None = None
    message: str = ""
    # Seconds spent in each phase.
    phases: dict[str, float] = field(default_factory=dict)
    # The node's recent metrics. Only inspections have them, and only if `prometheus` is configured.
    history: History | None = None

    @property
    def tried(self) -> str:
        """The runbook whose result this attempt reports. That is an earlier run's if the attempt resumed one."""
        return self.run.resumed_runbook or self.runbook

    @property
    def is_inspection(self) -> bool:
        return self.runbook == Runbook.INVESTIGATE

    @property
    def found_unreachable(self) -> bool:
        return self.is_inspection and self.reason is Reason.UNREACHABLE

    @property
    def suspect_boards(self) -> set[str]:
        """The suspects that are known by more than a PCI address, which is the same on every node."""
        return {it.identity for it in self.run.suspects if it.identity != it.pci}

    @property
    def hit_outage(self) -> bool:
        """Whether a transient failure ended the attempt.

        For an inspection, an unreachable node is a finding instead.
        """
        return self.reason in _OUTAGES and not self.found_unreachable

    @property
    def has_left_the_node_as_it_was(self) -> bool:
        """It found the node busy, or was stopped before its pre-check had restored what an earlier run left."""
        was_stopped_at_once = self.reason is Reason.STOPPED and not (self.run.steps or self.run.scheduler_read)
        return was_stopped_at_once or bool(self.reason and self.reason.status is Status.BUSY)

    @property
    def is_past_the_drain(self) -> bool:
        return self.run.resumes or self.run.only_releases or self._has_drained

    @property
    def _has_drained(self) -> bool:
        return any(step.phase == "drain" for step in self.run.steps) and not self.run.drain_started_at

    @property
    def can_be_stopped(self) -> bool:
        """False once the repair may have begun: the playbook must then go on to restore the node."""
        # A run that only finishes a repair drains too, and a pause must keep it from moving a job.
        has_jobs_to_move = bool(disrupted_job_ids(self.run.jobs))
        may_move = self.grant.acts and has_jobs_to_move and not (self._has_drained or self.run.node_is_down)
        may_be_acting = (self.is_past_the_drain and not may_move) or (self.runbook in UNSTOPPABLE and self.run.steps)
        has_restarted_its_job = self.runbook == Runbook.RESTART_JOB and any(job.is_moved for job in self.run.jobs)
        return self.grant.is_dry or not (may_be_acting or has_restarted_its_job)

    @property
    def may_be_in_a_checkpoint_grace(self) -> bool:
        return self.grant.acts and any(job.fate is Fate.REQUEUE and not job.is_moved for job in self.run.jobs)

    @property
    def has_released(self) -> bool:
        return any(step.phase == "release" for step in self.run.steps)
