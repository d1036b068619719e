"""A scheduler's job, and what a run does with it."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass, field
from enum import Enum
from typing import Iterator, List, Optional, Sequence

from ..base.records import Record

_ITEM = re.compile(r"(?:[^,\[]|\[[^\]]*\])+")
_RANGES = re.compile(r"\[([\d,-]+)\]")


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


def expand_hostlist(hostlist: str) -> Iterator[str]:
    for item in _ITEM.findall(hostlist):
        ranges = _RANGES.search(item)
        if not ranges:
            yield item
            continue
        for first, _, last in (span.partition("-") for span in ranges[1].split(",")):
            for number in range(int(first), int(last or first) + 1):
                yield from expand_hostlist(f"{item[: ranges.start()]}{number:0{len(first)}}{item[ranges.end() :]}")
