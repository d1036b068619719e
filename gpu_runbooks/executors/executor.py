"""What the runner needs of whatever runs its playbooks: this machine, or AWX."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from ..errors import BadInput


@dataclass(frozen=True)
class Play:
    playbook: str
    nodes: Sequence[str]
    # None may hold text from outside: Ansible would run a template in it.
    variables: Mapping[str, bool | int | str] = field(default_factory=dict)
    check: bool = False
    # Unique to one attempt, and known before it starts. By this a later process finds the play again.
    key: str = ""


@dataclass
class PlayResult:
    """How ansible-playbook ended. Only the artifacts say what became of a node."""

    artifacts: dict[str, Any] = field(default_factory=dict)
    bad_settings: list[str] = field(default_factory=list)
    unreachable: bool = False
    killed: bool = False
    timed_out: bool = False
    output: str = ""

    def note(self, event: Mapping[str, Any], observer: PlayObserver) -> None:
        """Takes in one of ansible-runner's events."""
        data = event.get("event_data", {})
        match event["event"]:
            case "runner_on_ok" | "runner_on_failed":
                result = data.get("res") or {}
                self.bad_settings += result.get("argument_errors", [])
                observer.on_result(result)
            case "runner_on_unreachable":
                self.unreachable = True
            case "playbook_on_stats":
                self.artifacts = data.get("artifact_data", {})


class PlayObserver:
    """Hears each task's result, and can stop the play. This one does neither."""

    def on_result(self, result: Mapping[str, Any]) -> None: ...

    def should_stop(self) -> bool:
        """To be asked every second or so: the runner also takes that as the sign that the play is still followed."""
        return False


class LeftRunning(Exception):
    """The runner is closing, and the play goes on elsewhere until a later process rejoins it."""


class ExecutorUnavailable(BadInput):
    """Nothing was started. The message says why; try again later."""


class Executor(Protocol):
    # Whether a play goes on when this process ends.
    outlives_runner: ClassVar[bool]
    # Once this is set, a play is stopped; or else, if it outlives us, left with LeftRunning.
    closing: threading.Event

    def get_ready(self) -> None:
        """Does ahead what would hold up the next play."""

    def run(self, play: Play, observer: PlayObserver) -> PlayResult: ...

    def rejoin(self, key: str, observer: PlayObserver) -> PlayResult | None:
        """Follows an earlier process's play from its first result to its end. None if there is no such play.

        It never raises Unavailable: until it is known what became of a play, no other may be started.
        """
