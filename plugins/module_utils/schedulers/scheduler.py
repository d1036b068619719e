"""What the life cycle needs from a scheduler."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import List, Optional, Protocol, Sequence

from ..base.records import Record
from .tag import Tag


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

    def uses(self, keys: Sequence[str], gpus_on_node: int) -> bool:
        """It is among those that have a certain GPU open, or it has been given every GPU of the node."""
        return self.key in keys or 0 < gpus_on_node <= (self.gpus or 0) // self.nodes


@dataclass
class Restart(Record):
    """How running work is moved off a node."""

    # A signal's name, such as USR1, or empty for none.
    signal: str = ""
    grace: float = 0
    # End work that nothing would start again.
    may_cancel: bool = False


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


class Scheduler(Protocol):
    """Each call raises Stop if the scheduler does not answer."""

    # What fencing does, to complete "fenced: ...".
    effect: str

    def read(self) -> NodeState: ...

    def fence(self, reason: str) -> None: ...

    def release(self) -> None: ...

    def restart(self, jobs: Sequence[Job], how: Restart) -> dict[str, str]:
        """Has each job start again elsewhere. Gives, by id, why any was left running; the caller may ask again."""


class PoolScheduler(Scheduler, Protocol):
    """One that has other nodes to offer."""

    def survey(self) -> dict[str, NodeState]:
        """Every node at one moment, by name. Their work is not listed."""

    def tag(self, tag: Tag) -> None: ...
