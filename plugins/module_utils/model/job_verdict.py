"""Why a job died, hangs or has slowed."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Dict, List, Optional

from ..base.records import Record
from .finding import Confidence


class Blame(Enum):
    NODE = "node"
    JOB = "job"
    SCHEDULER = "scheduler"
    UNKNOWN = "unknown"


@dataclass
class Layout(Record):
    """Where a job's ranks run, as far as the scheduler or the user has said. Any of it may be empty."""

    # In rank order.
    nodes: List[str] = field(default_factory=list)
    ranks_per_node: int = 0
    # By IP address, or by another name of the node.
    node_at: Dict[str, str] = field(default_factory=dict)


@dataclass
class Clue(Record):
    """One line of evidence. The job's owner may have written its message."""

    node: Optional[str]
    message: str
    # One of output, flight recorder, NCCL RAS, node, scheduler and metrics.
    source: str
    rank: Optional[int] = None
    # Seconds since 1970. A line of output has its node's local time, read as UTC, until it is put on a timeline.
    at: Optional[float] = None

    def __str__(self) -> str:
        return f"{self.node}: {self.message}" if self.node else self.message


@dataclass
class JobVerdict(Record):
    blame: Blame
    # A stable name for the kind of failure, such as cuda_oom.
    cause: str
    confidence: Confidence
    # What happened and what to do, in sentences that the job's owner can read too.
    summary: str
    advice: str
    # The suspects, likeliest first. There are nodes only if the blame is a node's.
    nodes: List[str] = field(default_factory=list)
    ranks: List[int] = field(default_factory=list)
    # The few lines that decide it, the first cause first.
    evidence: List[Clue] = field(default_factory=list)
