"""One run of a job as the scheduler has it, and what an investigation of it found."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import Enum
from typing import Dict, List, Optional

from ..base.records import Record
from .job_verdict import Blame, Clue, JobVerdict
from .outcome import Reason, Stop

# A Slurm job, with its array index or component; or a Kubernetes namespace and name.
JOB_ID = re.compile(r"[0-9]{1,10}(?:[_+][0-9]{1,7})?|[a-z0-9][a-z0-9-]{0,62}/[a-z0-9][a-z0-9.-]{0,252}")
JOB_ID_FORMS = "a Slurm job such as 20001 or 20001_7, or a Kubernetes one as namespace/name"
MAX_NODES = 4096
# The verdicts of a node that shows no fault.
WELL = ("healthy", "degraded")


def require_job_id(job_id: str) -> str:
    if not JOB_ID.fullmatch(job_id):
        raise Stop(Reason.BAD_SETTING, f"runbook_job must name {JOB_ID_FORMS}.")
    return job_id


class Phase(Enum):
    RUNNING = "running"
    FAILED = "failed"
    COMPLETED = "completed"
    # By its time limit, a preemption or a person.
    CANCELLED = "cancelled"


@dataclass
class JobRun(Record):
    """Times are seconds before the scheduler was asked, so that no two clocks have to agree."""

    id: str
    owner: str
    # In the scheduler's own words.
    state: str
    phase: Phase
    # In rank order, by the scheduler's names.
    nodes: List[str]
    started_ago: float
    ended_ago: Optional[float] = None
    # How often it had been restarted before this run.
    restarts: int = 0
    # Why the scheduler cannot start this run again. Empty if it can.
    why_lost: str = ""
    # The scheduler has queued or started a later run.
    has_later_run: bool = False
    # The nodes from which the scheduler no longer hears.
    unheard: List[str] = field(default_factory=list)
    # By address, or by another name.
    node_at: Dict[str, str] = field(default_factory=dict)
    # Whose rights its files are read with, and where they are.
    uid: Optional[int] = None
    number: str = ""
    work_dir: str = ""
    output_files: List[str] = field(default_factory=list)
    # For Kubernetes: the UIDs of its pods that run now, in rank order, and what their template says of files.
    running_pods: List[str] = field(default_factory=list)
    groups: List[int] = field(default_factory=list)
    trace_patterns: List[str] = field(default_factory=list)
    # The node's folder, by where a pod mounts it.
    host_folders: Dict[str, str] = field(default_factory=dict)

    @property
    def has_pods(self) -> bool:
        return "/" in self.id


@dataclass
class Pace(Record):
    """How fast one busy GPU or one port of a running job is."""

    node: str
    # A PCI address, or a port such as mlx5_0/1.
    part: str
    # Only parts of one model are compared.
    model: str
    # A GPU's clock in MHz, or a port's rate in Gb/s.
    speed: float
    is_gpu: bool = True
    watts: Optional[float] = None
    # Its power limit is below its default.
    is_capped: bool = False
    # A port's link errors in the last ten minutes, if Prometheus has them.
    errors: float = 0


@dataclass
class JobReport(Record):
    """Its nodes have their inventory names, and its times are on the controller's clock."""

    job: JobRun
    verdict: JobVerdict
    # Each node's own verdict, in rank order.
    nodes: Dict[str, str] = field(default_factory=dict)
    # The suspects that their own evidence confirms.
    confirmed: List[str] = field(default_factory=list)
    # The nodes that need an incident, whether they caused the failure or not.
    faulty: List[str] = field(default_factory=list)
    # By node: its slow parts, as runbook_slow_parts takes them.
    slow_parts: Dict[str, str] = field(default_factory=dict)
    is_hung: bool = False
    asked_at: float = 0
    failed_at: Optional[float] = None
    timeline: List[Clue] = field(default_factory=list)
    paces: List[Pace] = field(default_factory=list)
    # What could not be read.
    gaps: List[str] = field(default_factory=list)

    @property
    def calls_for_requeue(self) -> bool:
        """The job is dead or hung from a confirmed fault. One that is only slow is left to run."""
        is_stopped = self.job.phase is Phase.FAILED or self.is_hung
        return is_stopped and self.verdict.blame is Blame.NODE and bool(self.confirmed) and not self.slow_parts
