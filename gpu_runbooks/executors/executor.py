"""The interface between the runner and whatever runs its playbooks: this machine, or AWX."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, Protocol

from ..errors import BadInput
from ..model.order import Variables


@dataclass(frozen=True)
class Play:
    playbook: str
    nodes: Sequence[str]
    variables: Variables = field(default_factory=dict)
    check: bool = False
    # Unique to one attempt, and known before it starts, so that a later process can rejoin the play.
    key: str = ""
    # Hosts at a time, if not as Ansible is set. AWX has its template's number.
    forks: int | None = None


@dataclass
class PlayResult:
    """How ansible-playbook ended. The outcome for each node is in `artifacts`."""

    artifacts: dict[str, Any] = field(default_factory=dict)
    bad_settings: list[str] = field(default_factory=list)
    unreachable: bool = False
    killed: bool = False
    timed_out: bool = False
    output: str = ""

    def note(self, event: Mapping[str, Any], observer: PlayObserver) -> None:
        """Updates the result from one ansible-runner event, and passes task results to the observer."""
        data = event.get("event_data", {})
        match event["event"]:
            case "runner_on_ok" | "runner_on_failed":
                result = data.get("res") or {}
                self.bad_settings += result.get("argument_errors", [])
                observer.on_result_of(data.get("host", ""), result)
            case "runner_on_unreachable":
                self.unreachable = True
            case "playbook_on_stats":
                self.artifacts = data.get("artifact_data", {})


class PlayObserver:
    """Receives each task's result, and can stop the play. This base class does neither."""

    def on_result(self, result: Mapping[str, Any]) -> None: ...

    def on_result_of(self, node: str, result: Mapping[str, Any]) -> None:
        """For an observer of a play on several nodes."""
        self.on_result(result)

    def should_stop(self) -> bool:
        """Executors must call this about once a second: the runner also renews its claim here."""
        return False


class LeftRunning(Exception):
    """The runner is shutting down, and the play keeps running elsewhere until a later process rejoins it."""


class ExecutorUnavailable(BadInput):
    """No playbook was started. The message says why; try again later."""


class Executor(Protocol):
    # Whether a play keeps running when this process ends.
    outlives_runner: ClassVar[bool]
    # Once this is set, a running play is stopped. If it outlives the runner, LeftRunning is raised instead.
    closing: threading.Event

    def get_ready(self) -> None:
        """Does any slow start-up work now, so that it does not delay the next play."""

    def run(self, play: Play, observer: PlayObserver) -> PlayResult: ...

    def runs_of_others(self, since: datetime) -> list[Any]:
        """The reports of playbooks that people have run through the same means, and that have ended since then."""

    def rejoin(self, key: str, observer: PlayObserver) -> PlayResult | None:
        """Follows an earlier process's play from its first result to its end. None if there is no such play.

        It never raises ExecutorUnavailable: until it is known what became of a play, no other may be started.
        """
