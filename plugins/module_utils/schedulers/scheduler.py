"""What the life cycle needs from a scheduler."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from enum import Enum
from typing import List, Optional, Protocol, Sequence

from ..base.records import Record
from .tag import Tag


class Fate(Enum):
    """What a run is to do with a job."""

    WAIT = "wait"
    REQUEUE = "requeue"
    END = "end"


@dataclass
class Job(Record):
    """One piece of work on the node."""

    # For a person, as in "job 12 (ana, 4 nodes)".
    label: str
    id: str = ""
    owner: str = ""
    nodes: int = 1
    # Over all of its nodes, where the scheduler says.
    gpus: Optional[int] = None
    # All of its nodes, in the scheduler's own short form.
    node_list: str = ""
    # What its processes' cgroups call it: Slurm's plain job number, or a pod's UID.
    key: str = ""
    # It has been told to end, and has not gone yet.
    is_ending: bool = False
    # Other names that those cgroups may have: Slurm's SLUID, and the numbers of a heterogeneous job's other components.
    other_keys: List[str] = field(default_factory=list)
    # The whole GPUs that it has on this node, where a job can span nodes.
    gpus_here: Optional[int] = None

    # Why nothing would start it again if it were moved, as in "Slurm cannot requeue it". Empty if something would.
    why_lost: str = ""
    # Why moving it would not get it off the node. Such a job is only ever waited for.
    why_pinned: str = ""
    # How often the scheduler has started it again, which tells one run of a job from the next.
    restarts: int = 0
    # The drain sets these three.
    fate: Fate = Fate.WAIT
    is_signalled: bool = False
    is_moved: bool = False

    def uses(self, keys: Sequence[str], gpus_on_node: int) -> bool:
        """It is among those that have a certain GPU open, or it has been given every GPU of the node."""
        here = self.gpus if self.gpus_here is None and self.nodes == 1 else self.gpus_here
        return self.is_among(keys) or 0 < gpus_on_node <= (here or 0)

    @property
    def keys(self) -> list[str]:
        """Everything that its processes' cgroups may call it."""
        return [self.key, *self.other_keys] if self.key else []

    def is_among(self, keys: Sequence[str]) -> bool:
        return any(key in keys for key in self.keys)

    def is_same(self, other: Job) -> bool:
        return (self.id, self.key) == (other.id, other.key)

    @property
    def plan(self) -> str:
        said = {Fate.WAIT: "waited for", Fate.REQUEUE: "requeued", Fate.END: f"ended for good, since {self.why_lost}"}
        return f"{self.label} is {said[self.fate]}"

    @property
    def plan_id(self) -> str:
        """An approval names the plan by this, since a variable must not carry the scheduler's text into Ansible."""
        return hashlib.sha256(self.plan.encode()).hexdigest()[:16]


@dataclass
class NodeState(Record):
    # In the scheduler's own words.
    state: str
    fenced: bool
    # Empty unless the node is fenced.
    reason: str = ""
    work: List[Job] = field(default_factory=list)
    # Why the node must be left alone, fenced or not.
    obstacle: Optional[str] = None
    # Whether the scheduler could start work on it, were it not fenced.
    responding: bool = True
    # Why the scheduler does not offer all of the node's GPUs. The node is not released while there is a reason.
    shortfall: Optional[str] = None
    # The names and addresses that the scheduler has for it. Empty where the scheduler is the node itself.
    names: List[str] = field(default_factory=list)
    tag: Tag = field(default_factory=Tag)
    # How many whole GPUs the scheduler's own record gives it. 0 where that does not say.
    gpus: int = 0
    # What will still keep some work off it after a release, such as another's taint.
    restrictions: List[str] = field(default_factory=list)
    # What a run that died has left, and still keeps work off the node although the fence has been lifted.
    leftover: str = ""
    # Why a fence would not last there, and what to change. The node is then not fenced.
    unfenceable: str = ""


class Scheduler(Protocol):
    """Each call raises Stop if the scheduler does not answer."""

    # What fencing does, to complete "fenced: ...".
    effect: str

    def read(self) -> NodeState: ...

    def fence(self, reason: str) -> None:
        """Raises Stop, and leaves a person's fence as it was, if that has changed since the latest read."""

    def release(self) -> None:
        """Lifts the fence, as carefully, and ends the reservation."""

    def reserve(self, seconds: float) -> bool:
        """Keeps new work off for at least that long, even if a person lifts the fence. False if there is no way to."""

    def unreserve(self) -> bool:
        """Whether there was a reservation."""

    def checkpoint(self, job: Job, signal: str) -> bool:
        """Tells a job to save its work. False if it was not told, as where the move itself gives it time to."""

    def move(self, job: Job) -> str:
        """Requeues that run of the job, also if a signal has ended it; or ends it, if its fate says so.

        Gives why it was left running, if it was. The caller may ask again.
        """


class PoolScheduler(Scheduler, Protocol):
    """One that has other nodes to offer."""

    def survey(self) -> dict[str, NodeState]:
        """Every node at one moment, by name. Their work is not listed."""

    def tag(self, tag: Tag) -> None: ...
