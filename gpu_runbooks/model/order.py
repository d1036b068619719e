"""An approver's order to run one runbook on one node, and a rollout, which gives such orders node by node."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum, auto

from .signal import Runbook

# A playbook's extra variables. Never put untrusted text in one: Ansible would evaluate templates in it.
Variables = dict[str, bool | int | str | list[str]]


def command_line(node: str, runbook: str, **options: str) -> str:
    """The command that gives this order."""
    has_own_command = runbook in (Runbook.QUARANTINE, Runbook.RETURN_TO_SERVICE)
    words = [runbook.replace("_", "-"), node] if has_own_command else ["order", runbook, node]
    for name, value in options.items():
        words += [f"--{name.replace('_', '-')}", *[value] * (name in ("reason", "gpu", "job"))]
    return shlex.join(["gpu-runbooks", *words])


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
