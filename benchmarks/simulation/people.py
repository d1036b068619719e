"""What people do: they report, approve, drain, pause, cancel, and run things by hand. The judge is told of each."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from gpu_runbooks.engine import correlation, job_intake, views
from gpu_runbooks.engine.control import Control
from gpu_runbooks.errors import StateConflict
from gpu_runbooks.lab import faults
from gpu_runbooks.model import job_views
from gpu_runbooks.model.approval import ApprovalStatus
from gpu_runbooks.model.incident import State
from gpu_runbooks.model.investigation import JobSignal
from gpu_runbooks.model.signal import Signal
from gpu_runbooks.store.database import StoreDown

from ..faults.judge.history import INSPECTION, PLAYBOOK, RUN, Event, is_anothers
from ..faults.person import PAUSE_TAKES_SECONDS, RUN_AGAIN_AFTER, lift_drain
from .cluster import Cluster
from .runners import Runners

T = TypeVar("T")
_TRIES, _RETRY_SECONDS = 8, 20
_LONGER_THAN_ANY_OUTAGE = 3600

_ALLOWED = {"runbook_allow_reboot": True, "runbook_allow_replace": True}


@dataclass
class People:
    cluster: Cluster
    runners: Runners

    def report(self, node: str, **fields: Any) -> None:
        def store() -> None:
            with self.runners.store.writing() as tx:
                correlation.receive(tx, [(Signal(node=node, **fields), None)], "the sender")

        self._tell_the_runner(store)

    def report_job(self, job: str) -> None:
        def store() -> None:
            with self.runners.store.writing() as tx:
                job_intake.receive(tx, [JobSignal(job=job)], "the sender", self.runners.settings.jobs)

        self._tell_the_runner(store)

    def investigation(self, job: str) -> dict[str, Any]:
        """As the API shows it."""
        with self.runners.store.reading() as tx:
            return job_views.investigation(tx.investigations.latest_of(job))

    def answer_for_job(self, node: str, shown: Any, *, grants: bool) -> None:
        if grants:
            self.cluster.note(node, Event.GRANTED_FOR_JOB, stage=shown["stage"])
        answer = ApprovalStatus.GRANTED if grants else ApprovalStatus.REJECTED
        self._tell_the_runner(lambda: self._control.answer_for_job(shown["id"], answer, stage=shown["stage"]))

    def incidents(self, node: str | None = None) -> list[Any]:
        """As the API shows them."""
        with self.runners.store.reading() as tx:
            return [views.incident(it) for it in tx.incidents.latest(None, node=node)]

    def answer(self, node: str, incident: int, request: Any, *, grants: bool) -> None:
        if grants:
            self.cluster.note(node, Event.GRANTED, request=request)
        answer = ApprovalStatus.GRANTED if grants else ApprovalStatus.REJECTED
        self._tell_the_runner(lambda: self._control.answer(incident, answer, request_id=request["id"]))

    def pause(self, node: str, seconds: float) -> None:
        store = self.runners.store

        def pause() -> float:
            until = store.clock() + timedelta(seconds=2 * PAUSE_TAKES_SECONDS + seconds)
            self._control.pause(f"node {node}", until)
            return until.timestamp()

        if until := self._tell_the_runner(pause):
            self._note_once_in_effect(node, Event.PAUSED, until=until - 1)

    def cancel(self, node: str) -> None:
        for incident in self.incidents(node)[-1:]:
            if self._tell_the_runner(lambda it=incident: self._control.cancel(it["id"])):
                self._note_once_in_effect(node, Event.CANCELLED, incident=incident["id"])

    def drain(self, node: str) -> None:
        with self.cluster.changing(node, "drain", by_person=True) as machine:
            faults.work.admin_drain(machine, machine.gpus[0])

    def undrain(self, node: str) -> None:
        with self.cluster.changing(node, "undrain", by_person=True) as machine:
            lift_drain(machine)

    def get_out_of_the_way(self, node: str) -> None:
        """Lifts a person's own drain, and has users end their work."""
        with self.cluster.changing(node, "step aside", by_person=True) as machine:
            machine.processes = []
            if is_anothers(machine.drain_reason):
                machine.drain_reason = None

    def inspect_and_return(self, node: str) -> None:
        """Puts on record how the node was left, and frees its place in the budget."""
        with self.cluster.changing(node, INSPECTION, by_person=True) as machine:
            machine.drain_reason, machine.reachable = None, True

    def run_with_yes(self, node: str) -> None:
        def run(outcomes: list[str]) -> bool:
            with contextlib.suppress(StoreDown):
                (incident,) = self.runners.run_with_yes(node)
                outcomes.append(f"{incident.state} ({incident.reason})")
                return incident.state is State.RECOVERED
            return False

        self._until_it_ends(node, RUN, "runner", run)

    def run_remediate(self, node: str) -> None:
        def run(outcomes: list[str]) -> bool:
            playbook = self.runners.controller.playbook(node, _ALLOWED, False, lambda _: None)
            has_succeeded = playbook.run("remediate")
            outcomes.append("{status} ({reason}): {message}".format(**playbook.artifacts["gpu_runbooks"][node]))
            return has_succeeded

        self._until_it_ends(node, PLAYBOOK, "playbook", run)

    def _note_once_in_effect(self, node: str, event: Event, **details: object) -> None:
        self.cluster.kernel.sleep(PAUSE_TAKES_SECONDS - 1)
        under_way = [it.pid for it in self.cluster.kernel.alive.values() if it.role == "task" and it.node == node]
        self.cluster.note(node, event, caller=next(iter(under_way), 0), **details)

    def _until_it_ends(self, node: str, actor: str, role: str, run: Callable[[list[str]], bool]) -> None:
        """After a kill or an outage the manual says to run the same command again."""
        kernel = self.cluster.kernel
        for _ in range(_TRIES):
            since, outcomes, endings = kernel.now, list[str](), list[bool]()
            kernel.spawn(role, lambda: endings.append(run(outcomes)), actor=actor).ended.wait()  # noqa: B023
            status = int(not endings[0]) if endings else -1
            said = "".join(outcomes[-1:])
            self.cluster.note(node, Event.RAN_BY_HAND, actor=actor, since=since, status=status, said=said)
            self.runners.notice_change()
            if said and not RUN_AGAIN_AFTER.search(said.partition(": ")[0]):
                return
            kernel.sleep(_RETRY_SECONDS)

    def _tell_the_runner(self, tell: Callable[[], T]) -> T | None:
        """Until it is stored, as Alertmanager does. None if it came too late to matter."""
        gives_up_at = self.cluster.kernel.now + _LONGER_THAN_ANY_OUTAGE
        while True:
            try:
                result = tell()
            except StateConflict:
                return None
            except StoreDown:
                if self.cluster.kernel.now > gives_up_at:
                    raise
                self.cluster.kernel.sleep(5)
            else:
                self.runners.notice_change()
                return result

    @property
    def _control(self) -> Control:
        return Control(self.runners.store, self.runners.settings, "oncall")
