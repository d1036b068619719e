"""What the life cycle needs from a scheduler."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, field
from typing import List, Optional, Protocol

from ..base.records import Record
from ..model.job import Job
from ..model.marker import SPARE, Marker
from ..model.outcome import Reason, Stop

FORMAT = 1
WORD = re.compile(r"\w[\w.:-]{0,252}", re.ASCII)
_TAG = re.compile(r" ?gpu-runbooks-spares/(\d+)\[([^\]\n]*)\]")


@dataclass
class Tag(Record):
    """A node's role in a spare pool. As text: gpu-runbooks-spares/1[pool=h100 host=gpu07.example.org covers=gpu01]."""

    # For a spare: its pool, its name in the inventory, and the node that it stands in for.
    pool: str = ""
    host: str = ""
    covers: str = ""
    # For a held node: the spare that it is about to claim.
    wants: str = ""

    @classmethod
    def find(cls, text: str) -> Tag:
        found = _TAG.search(text)
        if not found:
            return cls()
        if int(found[1]) > FORMAT:
            raise Stop(Reason.SCHEDULER_STATE, f"A newer release wrote {found[0].strip()}. Upgrade the collection.")
        pairs = (pair.partition("=") for pair in found[2].split())
        return cls.from_dict({name: value for name, _, value in pairs if WORD.fullmatch(value)})

    @property
    def is_reserve(self) -> bool:
        """A spare that stands in for nobody, and so belongs out of service."""
        return bool(self.pool) and not self.covers

    def put_in(self, text: str) -> str:
        """The text with this tag in place of any other. The rest of it is the site's."""
        return f"{_TAG.sub('', text)} {self}".strip()

    def __str__(self) -> str:
        pairs = " ".join(f"{name}={value}" for name, value in asdict(self).items() if value)
        return f"gpu-runbooks-spares/{FORMAT}[{pairs}]" if pairs else ""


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
    # Whether the scheduler's daemon on the node still reports in, even if it reports trouble.
    is_heard: bool = True
    # Why the scheduler does not offer all of the node's GPUs. The node is not released while there is a reason.
    shortfall: Optional[str] = None
    # The names and addresses that the scheduler has for it. Empty where the scheduler is the node itself.
    names: List[str] = field(default_factory=list)
    tag: Tag = field(default_factory=Tag)
    # How many whole GPUs the scheduler's own record gives it. 0 where that does not say.
    gpus: int = 0
    # What will still keep some work off it after a release, such as another's taint.
    restrictions: List[str] = field(default_factory=list)
    # Whether a run's reservation or taint is on the node, with or without a fence.
    is_reserved: bool = False
    # What a killed run left that still keeps work off the node, although the fence is lifted.
    leftover: str = ""
    # The leftover is that of a release: the node passed validation, and it was our run that lifted the fence.
    is_half_released: bool = False
    # Why a fence would not last there, and what to change. The node is then not fenced.
    unfenceable: str = ""
    # Who fenced it and when; or for a node in service, when it last became idle. Empty and 0 where that is unknown.
    fenced_by: str = ""
    since: float = 0
    # Only a survey sets it, since that lists no work.
    is_busy: bool = False


class Scheduler(Protocol):
    """Each call raises Stop if the scheduler does not answer."""

    # What fencing does, to complete "fenced: ...".
    effect: str

    def read(self) -> NodeState: ...

    def fence(self, reason: str) -> None:
        """Raises Stop, and leaves a person's fence as it was, if that has changed since the latest read."""

    def release(self) -> None:
        """Lift the fence and end the reservation. Like `fence`, it leaves someone else's change in place."""

    def missing_permission(self) -> str:
        """Why this user could not fence or drain a node, and what to change. Empty if it could."""

    def last_reason(self) -> str:
        """Why the node was last fenced, although it is in service now. Empty where the scheduler does not know."""

    def reserve(self, seconds: float) -> bool:
        """Keeps new work off for at least that long, even if a person lifts the fence. False if there is no way to."""

    def unreserve(self) -> bool:
        """End the reservation. True if there was one."""

    def checkpoint(self, job: Job, signal: str) -> bool:
        """Signal a job to checkpoint. False if no signal was sent, as when the move has its own grace period."""

    def move(self, job: Job) -> str:
        """Requeues that run of the job, also if a signal has ended it; or ends it, if its fate says so.

        Gives why it was left running, if it was. The caller may ask again.
        """


class PoolScheduler(Scheduler, Protocol):
    """A scheduler with several nodes, which can keep a spare pool."""

    def survey(self) -> dict[str, NodeState]:
        """Every node at one moment, by name. Their work is not listed."""

    def tag(self, tag: Tag) -> None: ...


def is_parked(state: NodeState) -> bool:
    marker = Marker.parse(state.reason)
    return state.fenced and marker is not None and marker.stage == SPARE


def fence_lifted() -> Stop:
    return Stop(Reason.FENCE_LIFTED, "Someone put the node back in service, so the repair is cancelled. Ask them why.")
