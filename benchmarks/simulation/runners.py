"""The real engine and store in simulated processes: two replicas of the service, and `run --yes` by hand."""

from __future__ import annotations

import contextlib
import functools
import logging
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Any, ClassVar
from unittest import mock

from sqlalchemy import Connection

from gpu_runbooks.engine import controller as engine
from gpu_runbooks.engine import survey
from gpu_runbooks.engine.execution import ProgressListener
from gpu_runbooks.executors.executor import Play, PlayObserver, PlayResult
from gpu_runbooks.inventory.hosts import Inventory
from gpu_runbooks.model.incident import Incident
from gpu_runbooks.model.signal import Signal
from gpu_runbooks.service import workers
from gpu_runbooks.service.context import Context
from gpu_runbooks.settings import Settings
from gpu_runbooks.store.database import Store, StoreDown

from ..faults.judge.history import INVESTIGATION
from .cluster import Cluster
from .controller import Controller
from .kernel import Event, Kernel, Process
from .playbook import Result

# In seconds. The real service asks far more often, and here a change wakes it instead.
_DISPATCH_EVERY, _RESYNC_EVERY, _HEARTBEAT_EVERY = 20, 60, 20
_SURVEY_EVERY = 120
_RESTART_TAKES = 5


@dataclass
class SimulatedStore(Store):
    """In memory, with a crash point on each side of a commit. No other process runs during a transaction."""

    cluster: Cluster | None = None
    disk_full_until: float = 0

    @contextlib.contextmanager
    def _checked(self, *, writes: bool) -> Iterator[Connection]:
        assert self.cluster
        self.cluster.kernel.check_alive()
        if writes:
            self.cluster.at_crash_point("commit", "before")
            if self.cluster.kernel.now < self.disk_full_until:
                raise StoreDown("database or disk is full")
        with self._transaction(writes=writes) as connection:
            yield connection
        if writes:
            self.cluster.at_crash_point("commit", "after")


@functools.cache
def _new_database() -> tuple[Store, sqlite3.Connection]:
    """One engine for all worlds, since it caches its compiled statements; and a copy of its empty database."""
    store, empty = Store.in_memory(), sqlite3.connect(":memory:")
    store.prepare()
    store.engine.raw_connection().driver_connection.backup(empty)
    return store, empty


def empty_store(cluster: Cluster) -> SimulatedStore:
    store, empty = _new_database()
    empty.backup(store.engine.raw_connection().driver_connection)
    return SimulatedStore(
        store.engine, store.place, clock=lambda: datetime.fromtimestamp(cluster.kernel.now, UTC), cluster=cluster
    )


@dataclass
class SimulatedExecutor:
    outlives_runner: ClassVar[bool] = False
    runners: Runners
    closing: Any

    def get_ready(self) -> None: ...

    def runs_of_others(self, since: datetime) -> list[Any]:
        return []

    def rejoin(self, key: str, observer: PlayObserver) -> None:
        """A playbook ends with the runner that started it."""

    def run(self, play: Play, observer: PlayObserver) -> PlayResult:
        kernel, job = self.runners.kernel, str(play.variables.get("runbook_job", ""))
        node = self.runners.controller.cluster.jobs.culprit_of(job) if job else play.nodes[0]
        is_of_the_node = play.playbook != "fleet_status"
        kernel.current.node = node if is_of_the_node else ""
        self.runners.plays[node] += is_of_the_node
        ending, news, results, has_ended = PlayResult(killed=True), Event(kernel), list[Result](), False

        def on_result(result: Result) -> None:
            results.append(result)
            news.set()

        def work() -> None:
            try:
                ending.artifacts, ending.killed = self._artifacts(play, on_result), False
            finally:
                news.set()

        process = kernel.spawn("playbook", work)
        self.runners.observing.append(news)
        try:
            while not has_ended:
                news.wait(_HEARTBEAT_EVERY)
                news.clear()
                has_ended = not process.is_alive
                while results:
                    observer.on_result_of(node, results.pop(0))
                if not has_ended and observer.should_stop():
                    break
        finally:
            self.runners.observing.remove(news)
            kernel.kill(process)
        return ending

    def _artifacts(self, play: Play, on_result: Callable[[Result], None]) -> dict[str, Any]:
        kernel, controller = self.runners.kernel, self.runners.controller
        if play.playbook == "investigate_job":
            return {"gpu_runbooks_job": controller.investigate_job(str(play.variables["runbook_job"]))}
        if play.playbook == "requeue_job":
            kernel.current.actor = INVESTIGATION
        artifacts: dict[str, Any] = {}
        # The interpreter knows one node, so pair_test tests each alone.
        for node in play.nodes:
            kernel.current.node = kernel.current.node and node
            playbook = controller.playbook(node, {**play.variables, "runbook_by_runner": True}, play.check, on_result)
            playbook.run(play.playbook)
            artifacts |= {name: artifacts.get(name, {}) | it for name, it in playbook.artifacts.items()}
        return artifacts


@dataclass
class Runners:
    kernel: Kernel
    controller: Controller
    store: SimulatedStore
    settings: Settings
    inventory: Inventory
    # One for each playbook that a runner follows, and one for each replica's dispatcher.
    observing: list[Event] = field(default_factory=list)
    # How many playbooks the runners have started on each node.
    plays: Counter[str] = field(default_factory=Counter)
    _dispatchers: dict[str, Event] = field(default_factory=dict)

    @contextlib.contextmanager
    def with_simulated_threads(self) -> Iterator[None]:
        def thread(target: Callable[..., None], args: tuple[object, ...], daemon: bool) -> SimpleNamespace:
            process = self.kernel.spawn("worker", functools.partial(target, *args))
            return SimpleNamespace(start=lambda: None, is_alive=lambda: process.is_alive)

        # The service logs a worker's bug and goes on. Here it must end the run.
        log = SimpleNamespace(error=lambda *_, **__: None, exception=_raise_again)
        logging.getLogger("gpu_runbooks.audit").disabled = True
        with mock.patch.multiple(workers, threading=SimpleNamespace(Thread=thread), _log=log):
            yield

    def supervise(self, machine: str) -> None:
        """Starts the service again after each death, as systemd would."""
        while True:
            self.kernel.spawn("runner", self._serve, machine=machine).ended.wait()
            self.kernel.sleep(_RESTART_TAKES)

    def run_with_yes(self, node: str) -> list[Incident]:
        overrides = engine.Overrides(approver="oncall")
        parts = self.store, self.settings, self.inventory, SimulatedExecutor(self, Event(self.kernel))
        return engine.Controller(*parts, overrides=overrides).handle([Signal(node=node)], "oncall")

    def kill(self, runner: Process, *, with_tasks: bool) -> set[str]:
        """Gives the nodes that it was working on. A module that is running on a node goes on."""
        roles = ("runner", "worker", "playbook", *["task"] * with_tasks)
        victims = [it for it in self.kernel.alive.values() if it.role in roles and it.ancestor("runner") is runner]
        for process in victims:
            self.kernel.kill(process)
        return {process.node for process in victims if process.node}

    def notice_change(self) -> None:
        """Has every runner read the database, as it would within a second."""
        for event in self._dispatchers.values():
            event.set()
        self.kernel.sleep(1.1)
        for event in self.observing:
            event.set()

    def _serve(self) -> None:
        kernel, executor = self.kernel, SimulatedExecutor(self, Event(self.kernel))
        nudged: Any = Event(kernel)
        stopping: Any = Event(kernel)
        context = Context(self.settings, self.store, executor, self.inventory, nudged=nudged, stopping=stopping)
        self._dispatchers[kernel.current.machine] = nudged

        def repeat(task: Callable[[], object], wait: Callable[[], object]) -> None:
            while True:
                with contextlib.suppress(StoreDown):
                    task()
                wait()

        resync = functools.partial(workers.resync_fenced_nodes, context)
        kernel.spawn("worker", lambda: repeat(resync, lambda: kernel.sleep(_RESYNC_EVERY)))
        look_around = functools.partial(survey.take, self.store, self.settings, self.inventory, executor)
        kernel.spawn("worker", lambda: repeat(look_around, lambda: kernel.sleep(_SURVEY_EVERY)))
        dispatcher = workers.Dispatcher(context, ProgressListener())
        repeat(
            lambda: (dispatcher.dispatch(), dispatcher.dispatch_jobs()),
            lambda: (nudged.wait(_DISPATCH_EVERY), nudged.clear()),
        )


def _raise_again(*_: object, **__: object) -> None:
    raise
