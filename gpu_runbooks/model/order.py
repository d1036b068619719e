"""An approver's order to run one runbook on one node, and a rollout, which gives such orders node by node."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum, auto

Variables = dict[str, bool | int | str | list[str]]


@dataclass(frozen=True)
class Order:
    runbook: str
    by: str
    reason: str = ""
    # More variables for the playbook. Each has been validated.
    variables: Variables = field(default_factory=dict)
    rollout: int | None = None
    # How many attempts the incident had when the order was given.
    after: int = 0
    is_done: bool = False


class RolloutState(StrEnum):
    RUNNING = auto()
    # A node has failed. It goes on once a person resumes it.
    STOPPED = auto()
    DONE = auto()
    CANCELLED = auto()


class Turn(StrEnum):
    """How far a rollout has come with one node."""

    PENDING = auto()
    STARTED = auto()
    CHANGED = auto()
    FAILED = auto()
    # Something else had the node, such as a fault or a person.
    SKIPPED = auto()


@dataclass
class RolloutNode:
    node: str
    turn: Turn
    incident: int | None = None
    message: str = ""


@dataclass
class Rollout:
    id: int
    change: str
    variables: Variables
    max_nodes: int
    state: RolloutState
    message: str
    actor: str
    started_at: datetime
    ended_at: datetime | None = None
    nodes: list[RolloutNode] = field(default_factory=list)
    # A node has been changed since the rollout was started or resumed.
    has_passed_canary: bool = False

    @property
    def nodes_at_once(self) -> int:
        return self.max_nodes if self.has_passed_canary else 1

    def at(self, turn: Turn) -> list[RolloutNode]:
        return [it for it in self.nodes if it.turn is turn]
