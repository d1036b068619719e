"""One run of one runbook on one node. Each step takes this record and hands it on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import List, Optional

from ..base.records import Record
from .finding import Diagnosis
from .job import Job
from .load_test import Soak
from .node_history import KnownGpu
from .outcome import Reason, Status
from .runbooks import POWER_CYCLE

FACT = "gpu_runbook"


@dataclass
class Step(Record):
    phase: str
    summary: str


@dataclass
class Arrival(Record):
    """A node's way into service, since it was new or came back from a repair."""

    # The UUIDs of its GPUs.
    boards: List[str]
    first_seen_at: float
    burn_ins: int = 0
    accepted_at: Optional[float] = None


@dataclass
class Run(Record):
    runbook: str
    id: str = ""
    incident: str = ""
    force: bool = False
    # For maintain: the name of the change, which a node gets once.
    change: str = ""
    # What the node calls itself.
    hostname: Optional[str] = None
    boot_id: Optional[str] = None
    uptime: float = 0
    gpu_count: int = 0
    mig_gpus: int = 0
    # How many whole GPUs the scheduler's record gives the node. None until that is known.
    scheduler_gpus: Optional[int] = None
    # The PCI address of the GPU that was named.
    gpu: Optional[str] = None
    diagnosis: Optional[Diagnosis] = None
    # The latest diagnosis, where the run has looked again.
    remaining: Optional[Diagnosis] = None
    # The boards at fault; what has failed on them, and what seemed to work, since that time; and so what is next.
    suspects: List[KnownGpu] = field(default_factory=list)
    probation_since: float = 0
    failed: List[str] = field(default_factory=list)
    on_probation: List[str] = field(default_factory=list)
    next_runbook: Optional[str] = None
    # The runbook of a repair that an earlier run left open.
    unfinished: Optional[str] = None
    # For health_check and burn_in: when the node last had either test, and what keeps it from one now.
    tested_at: Optional[float] = None
    hindrance: Optional[str] = None
    arrival: Optional[Arrival] = None
    soak: Optional[Soak] = None
    # How hard it is validated, where the settings do not say.
    level: Optional[str] = None
    # Seconds for which a step may wait for the play's other nodes, by which the lease is longer.
    lockstep: float = 0
    # The lease. An epoch of 0 means that this run holds none.
    epoch: int = 0
    expires_at: float = 0
    # Why the ledger cannot be used. The run then has no lease, and only fences the faulty node.
    ledger_error: str = ""
    # False when only validation is owed: an earlier run has acted, or the fault is gone.
    acts: bool = False
    # An earlier run has acted, and was not followed to its end.
    resumes: bool = False
    # That run's runbook, which is what failed if validation does.
    resumed_runbook: Optional[str] = None
    # Nothing is wrong, and the run goes on only to release a node that we left fenced.
    only_releases: bool = False
    # How long this incident had been draining when the run began, in seconds.
    drained_for: float = 0
    # Set while a drain, or the restart of a job, needs another round. By the clock of the scheduler's host.
    drain_started_at: float = 0
    scheduler_read: bool = False
    scheduler_hears: bool = False
    # Why it was out of service when the scheduler was read.
    fence_reason: str = ""
    # The work that the run has met on the node, and what it does with each: the blast radius.
    jobs: List[Job] = field(default_factory=list)
    # Keys of the work that has a lost or stalled GPU open, and of such work that has been told to end.
    has_lost_gpu: bool = False
    hung_work: List[str] = field(default_factory=list)
    ended_work: List[str] = field(default_factory=list)
    node_is_down: bool = False
    # When it was found down, by the controller's clock. It is 0 again once the node is back.
    down_since: float = 0
    # What the scheduler, the BMC and the neighbours said of a node that SSH could not reach.
    liveness: List[str] = field(default_factory=list)
    awaits_boot: bool = False
    # The BMC has accepted the power cycle of this run, or of the one that it resumes.
    has_cut_power: bool = False
    fenced: bool = False
    fenced_by_other: bool = False
    # It is a spare that stands in for nobody, so the fleet does not miss it.
    is_spare: bool = False
    # The spare that is in service in its place.
    stand_in: Optional[str] = None
    acted: bool = False
    validated: bool = False
    steps: List[Step] = field(default_factory=list)

    @property
    def cut_power_while_down(self) -> bool:
        """This run did or will, or the one that it resumes did. The ledger could not be told."""
        return bool(self.down_since) and (self.acts or self.resumed_runbook == POWER_CYCLE)

    @property
    def suspect_names(self) -> list[str] | None:
        """None for a run that was forced on a node with no fault, which counts in no ladder."""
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
        """The node is out of service, and will stay so until someone does something about it."""
        goes_on = self.status in (Status.DRAINING, Status.WAITING, Status.BUSY)
        return (self.run.fenced or self.run.fenced_by_other) and not goes_on

    @property
    def account(self) -> list[str]:
        """What was found, what was done, the proof and the result."""
        findings = self.run.diagnosis.findings if self.run.diagnosis else []
        return [
            *(f"found: {finding.message}" for finding in findings),
            *(f"{step.phase}: {step.summary}" for step in self.run.steps),
            f"{self.status.value} ({self.reason.value}): {self.message}",
        ]
