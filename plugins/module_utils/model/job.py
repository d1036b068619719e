"""A scheduler's job, and what a run does with it."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass, field
from enum import Enum
from typing import Iterator, List, Optional, Sequence

from ..base.records import Record

# Slurm names a job's cgroup by its number or, from 26.05, by its SLUID. Kubernetes uses the pod's UID.
_CGROUP = re.compile(
    r"^\d+:[^:]*:/(?!user\.slice)[^\n]*?(?:/job_(\d+)(?:/|$)|/(s[0-9A-Z]{13})(?:/|$)|pod([0-9a-f_-]{36}))", re.M
)
_ITEM = re.compile(r"(?:[^,\[]|\[[^\]]*\])+")
_RANGES = re.compile(r"\[([\d,-]+)\]")


class Fate(Enum):
    """What the drain does with a job."""

    WAIT = "wait"
    REQUEUE = "requeue"
    END = "end"


@dataclass
class Job(Record):
    """A Slurm job, a pod or a process that runs on the node."""

    # For messages, as in "job 12 (ana, 4 nodes)".
    label: str
    id: str = ""
    owner: str = ""
    nodes: int = 1
    # The total over all its nodes, if the scheduler reports it.
    gpus: Optional[int] = None
    # All its nodes, as a hostlist.
    node_list: str = ""
    # Its name in cgroup paths: Slurm's plain job number, or a pod's UID.
    key: str = ""
    # It has been told to terminate, and has not yet exited.
    is_ending: bool = False
    # Its other cgroup names: Slurm's SLUID, and the numbers of a heterogeneous job's other components.
    other_keys: List[str] = field(default_factory=list)
    # Its whole GPUs on this node, for a scheduler whose jobs can span nodes.
    gpus_here: Optional[int] = None

    # Why it would not restart if it were evicted, as in "Slurm cannot requeue it". Empty if it would.
    why_lost: str = ""
    # Why evicting it would not get it off the node. The drain only waits for such a job.
    why_pinned: str = ""
    # How often the scheduler has restarted it. This distinguishes one run of a job from the next.
    restarts: int = 0
    # The drain sets these three.
    fate: Fate = Fate.WAIT
    is_signalled: bool = False
    is_moved: bool = False

    def uses(self, keys: Sequence[str], gpus_on_node: int) -> bool:
        """Whether the job has one of these keys, or was allocated every GPU of the node."""
        here = self.gpus if self.gpus_here is None and self.nodes == 1 else self.gpus_here
        return self.is_among(keys) or 0 < gpus_on_node <= (here or 0)

    @property
    def keys(self) -> list[str]:
        """Every name that the job may have in cgroup paths."""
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
        """Approvals refer to the plan by this hash, so that no scheduler text reaches an Ansible variable."""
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


def job_of(cgroup: str) -> str | None:
    """The job or pod of a process, from its /proc/PID/cgroup."""
    job = _CGROUP.search(cgroup)
    return (job[1] or job[2] or job[3].replace("_", "-")) if job else None
