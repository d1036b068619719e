"""An incident as the report sees it, whether the runner handled it or it was imported. Times are Unix seconds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple


class Outcome(StrEnum):
    RESOLVED = auto()
    OPEN = auto()
    # It was closed without the node's return: by a person, or because the node left the inventory.
    CANCELLED = auto()
    # A fault was found in observe mode, so nothing says when it ended.
    OBSERVED = auto()
    FALSE_ALARM = auto()
    # A stall that another node's incident explains.
    JOINED = auto()


COUNTED = frozenset(Outcome) - {Outcome.FALSE_ALARM, Outcome.JOINED}


class StoppedJob(NamedTuple):
    # The same for every node that it ran on.
    key: tuple[str, ...]
    gpus: float
    # Those of them that are on the incident's node.
    gpus_here: float
    start: float
    # Infinite while it lasts.
    end: float


@dataclass(slots=True, eq=False)
class Case:
    node: str
    fault: str | None
    outcome: Outcome
    started_at: float
    # Infinite while it is open.
    ended_at: float
    gpus: int
    rack: str | None = None
    # The node was at fault, and was of no use until the end.
    is_failure: bool = True
    was_out: bool = True
    # None where the blast radius is not known.
    jobs: Sequence[StoppedJob] | None = None
    # The rest only the runner knows.
    id: int | None = None
    state: str | None = None
    reason: str | None = None
    phases: dict[str, float] | None = None
    signals: int | None = None
    needed_a_person: bool | None = None
    was_on_probation: bool = False

    @property
    def seconds(self) -> float:
        return self.ended_at - self.started_at
