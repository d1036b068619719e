"""One run of one runbook on one node. Each step receives this record and returns it updated."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, List, Optional

from ..base.records import Record
from .finding import Diagnosis
from .job import Job
from .load_test import Soak
from .marker import Marker
from .node_history import KnownGpu
from .outcome import Reason, Status
from .runbooks import POWER_CUTS, POWER_CYCLE, REPLACE_NODE, RETURN_TO_SERVICE

FACT = "gpu_runbook"
QUARANTINED_ALREADY = "the node is quarantined already"


@dataclass
class Step(Record):
    phase: str
    summary: str


@dataclass
class Arrival(Record):
    """A node's progress towards acceptance, since it was installed or came back from a repair."""

    # The UUIDs of its GPUs.
    boards: List[str]
    first_seen_at: float
    burn_ins: int = 0
    accepted_at: Optional[float] = None


@dataclass
class Domain(Record):
    """The NVLink domain that a node shares with others, such as a GB200 rack."""

    name: str
    # How many nodes it has. 0 if IMEX did not say.
    nodes: int
    # What taking this node out does to it, in words.
    cost: str


@dataclass
class Run(Record):
    runbook: str
    id: str = ""
    incident: str = ""
    force: bool = False
    # For maintain: the name of the change, which is applied to each node only once.
    change: str = ""
    # The node has a cloud provider, which can replace it.
    is_guest: bool = False
    # The hostname that the node reports.
    hostname: Optional[str] = None
    boot_id: Optional[str] = None
    uptime: float = 0
    gpu_count: int = 0
    mig_gpus: int = 0
    domain: Optional[Domain] = None
    # The scheduler's count of whole GPUs on the node. None until it is known.
    scheduler_gpus: Optional[int] = None
    # The PCI address of the GPU that runbook_gpu names.
    gpu: Optional[str] = None
    diagnosis: Optional[Diagnosis] = None
    # The latest diagnosis, if the run has inspected the node again.
    remaining: Optional[Diagnosis] = None
    # The faulty parts, the repairs that failed or seemed to work on them since probation_since, and the next repair.
    suspects: List[KnownGpu] = field(default_factory=list)
    probation_since: float = 0
    failed: List[str] = field(default_factory=list)
    on_probation: List[str] = field(default_factory=list)
    next_runbook: Optional[str] = None
    # The runbook of a repair that an earlier run left open. For return_to_service, only a change not yet begun.
    unfinished: Optional[str] = None
    # For health_check and burn_in: when the node was last tested, and why it cannot be tested now.
    tested_at: Optional[float] = None
    hindrance: Optional[str] = None
    arrival: Optional[Arrival] = None
    soak: Optional[Soak] = None
    # A validation level that overrides the settings.
    level: Optional[str] = None
    # How many seconds a step may wait for the play's other nodes. The lease is extended by this much.
    lockstep: float = 0
    # The lease. An epoch of 0 means that this run holds none.
    epoch: int = 0
    expires_at: float = 0
    # Why the ledger cannot be used. The run then has no lease, and only fences the faulty node.
    ledger_error: str = ""
    # False when only validation remains: an earlier run has acted, or the fault has cleared.
    acts: bool = False
    # An earlier run acted and was interrupted before validation.
    resumes: bool = False
    # The interrupted run's runbook. If validation fails, that is the repair that failed.
    resumed_runbook: Optional[str] = None
    # The node has no fault, and the run continues only to lift our fence.
    only_releases: bool = False
    # How long this incident had been draining when the run began, in seconds.
    drained_for: float = 0
    # Set while a drain or a job restart needs another round. It uses the clock of the scheduler's host.
    drain_started_at: float = 0
    scheduler_read: bool = False
    scheduler_hears: bool = False
    # The node's drain reason when the scheduler was read.
    fence_reason: str = ""
    # The jobs that the run has seen on the node, each with what the drain does to it.
    jobs: List[Job] = field(default_factory=list)
    # hung_work has the keys of jobs that hold a lost or stalled GPU; ended_work, of those told to terminate.
    has_lost_gpu: bool = False
    hung_work: List[str] = field(default_factory=list)
    ended_work: List[str] = field(default_factory=list)
    node_is_down: bool = False
    # When the node was found down or its replacement began, by the controller's clock. 0 once the node is back.
    down_since: float = 0
    # What the scheduler, the BMC and neighbouring nodes reported about a node that SSH could not reach.
    liveness: List[str] = field(default_factory=list)
    awaits_boot: bool = False
    # The BMC or the provider has accepted the power cut of this run, or of the one that it resumes.
    has_cut_power: bool = False
    # Set once a replacement is announced: the identities of the faulty GPUs that it gives back.
    returned_boards: Optional[List[str]] = None
    fenced: bool = False
    fenced_by_other: bool = False
    # The node is a parked spare, so it does not count as out of service.
    is_spare: bool = False
    # The spare that replaces this node in service.
    stand_in: Optional[str] = None
    acted: bool = False
    validated: bool = False
    steps: List[Step] = field(default_factory=list)

    @property
    def fenced_by_anyone(self) -> bool:
        return self.fenced or self.fenced_by_other

    @property
    def leaves_jobs_running(self) -> bool:
        """It returns a busy node that was drained for a change which never began, so it neither waits nor loads it."""
        return self.runbook == RETURN_TO_SERVICE and self.only_releases and not self.acts

    @property
    def cut_power_while_down(self) -> bool:
        """Whether this run, or the one that it resumes, cuts the power where no ledger can record that."""
        return bool(self.down_since) and (self.acts or self.resumed_runbook in POWER_CUTS)

    @property
    def runbook_when_dead(self) -> str:
        return REPLACE_NODE if self.is_guest else POWER_CYCLE

    @property
    def unfinished_by_fence(self) -> str | None:
        """For a fence of a repair that the ledger does not know: the node was dead, or has lost its disk since."""
        marker = Marker.parse(self.fence_reason) if self.fenced else None
        return self.runbook_when_dead if marker and marker.stage in ("repairing", "restarting", "held") else None

    @property
    def suspect_names(self) -> list[str] | None:
        """The suspects' identities. None for a forced run on a node with no fault, which never escalates."""
        has_fault = self.node_is_down or bool(self.diagnosis and self.diagnosis.faults)
        return [board.identity for board in self.suspects] if has_fault else None

    def note(self, phase: str, summary: str) -> None:
        self.steps.append(Step(phase, summary))


@dataclass
class Outcome(Record):
    """What a run reports for its node, through set_stats."""

    node: str
    status: Status
    reason: Reason
    message: str
    run: Run
    format: int = 1

    @property
    def held(self) -> bool:
        """Whether the node stays out of service until an operator acts."""
        goes_on = self.status in (Status.DRAINING, Status.WAITING, Status.BUSY)
        return self.run.fenced_by_anyone and not goes_on

    @property
    def has_changed_the_node(self) -> bool:
        return self.run.acted or any(step.phase in ("fence", "act", "release") for step in self.run.steps)

    def published(self) -> dict[str, Any]:
        """What `runbook_outcome` holds."""
        was_held = any(step.summary == QUARANTINED_ALREADY for step in self.run.steps)
        return {
            **self.to_dict(),
            "succeeded": self.status.succeeded,
            "held": self.held,
            "is_new_hold": self.held and not was_held,
            "account": self.account,
            "job_plan_ids": [job.plan_id for job in self.run.jobs],
        }

    @property
    def account(self) -> list[str]:
        """What was found, what was done, the proof and the result."""
        findings = self.run.diagnosis.findings if self.run.diagnosis else []
        return [
            *(f"found: {finding.message}" for finding in findings),
            *(f"{step.phase}: {step.summary}" for step in self.run.steps),
            f"{self.status.value} ({self.reason.value}): {self.message}",
        ]


@dataclass
class ReportedRun(Record):
    """A run that the runner did not start: by hand or from AWX. Times are Unix seconds."""

    outcome: Outcome
    by: str
    started_at: float
    ended_at: float
    # The node at the start of the run.
    snapshot: Optional[dict] = None  # type: ignore[type-arg]
    format: int = 1
