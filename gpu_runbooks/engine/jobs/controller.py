"""Takes a job's investigation from playbook to playbook, until it ends or must wait."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Stop
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run

from ...executors.executor import Executor, ExecutorUnavailable, LeftRunning, PlayObserver
from ...inventory.hosts import Inventory
from ...model.incident import BlockReason
from ...model.investigation import Investigation, Stage
from ...model.signal import Runbook
from ...settings import Settings
from ...store.claims import Claim
from ...store.database import Store, StoreDown
from ..controller import Overrides
from ..execution import outcome_of
from . import diagnosis
from .steps import Steps

_RENEW_EVERY, _RETRY_AFTER = 2, 30


class _ClaimLost(Exception):
    """Another process has taken the investigation over."""


@dataclass
class _Renewal(PlayObserver):
    """Renews the claim while a playbook runs. It stops none: each is short, or releases its nodes at its end."""

    store: Store
    number: int
    claim: Claim
    renewed_at: float = field(default_factory=time.monotonic)

    def should_stop(self) -> bool:
        if time.monotonic() - self.renewed_at >= _RENEW_EVERY:
            self.renewed_at = time.monotonic()
            with contextlib.suppress(StoreDown), self.store.writing() as tx:
                tx.investigations.take(self.number, self.claim)
        return False


@dataclass
class JobController:
    store: Store
    settings: Settings
    inventory: Inventory
    executor: Executor
    overrides: Overrides = field(default_factory=Overrides)

    @cached_property
    def claim(self) -> Claim:
        return Claim(self.settings.service.takeover_after)

    def drive(self, number: int, *, until: Stage = Stage.DONE) -> Investigation:
        """Takes its next step, due or not, and then those that are due. It stops before the stage `until`."""
        last_stages = until, Stage.DONE
        try:
            with contextlib.suppress(_ClaimLost, LeftRunning):
                while not self.executor.closing.is_set() and (it := self._read(number)).stage not in last_stages:
                    self._step(it)
                    if (wake_at := self._read(number).wake_at) and wake_at > self.store.clock():
                        break
        except ExecutorUnavailable as error:
            with self._deciding(number) as steps:
                steps.it.testing = []
                steps.wait(BlockReason.EXECUTOR_UNAVAILABLE, str(error), _RETRY_AFTER)
        with self.store.writing() as tx:
            tx.investigations.release(number, self.claim)
        return self._read(number)

    def _step(self, it: Investigation) -> None:
        observer, report = _Renewal(self.store, it.id, self.claim), it.report
        if report is None:
            return self._investigate(it, observer)
        with self._deciding(it.id) as steps:
            if steps.it.stage is not it.stage:
                return None
            play = steps.next_test(report) if it.stage is Stage.TEST else steps.next_requeue(report)
        if play is None:
            return None
        result = self.executor.run(play, observer)
        with self._deciding(it.id) as steps:
            if it.stage is Stage.TEST:
                outcomes = {node: outcome_of(result, node, Run(Runbook.HEALTH_CHECK)) for node in play.nodes}
                steps.tested(report, outcomes, result.artifacts.get("gpu_runbooks_pairs", {}))
            else:
                steps.requeued(report, diagnosis.published_by(result))
        return None

    def _investigate(self, it: Investigation, observer: PlayObserver) -> None:
        with self._deciding(it.id) as steps:
            if steps.it.stage is not Stage.INVESTIGATE or not steps.before_investigation():
                return
        try:
            report = diagnosis.diagnose(self.executor, self.settings, self.inventory, it.job, observer)
        except Stop as stop:
            # A command that was interrupted goes on when it is run again.
            if not self.executor.closing.is_set():
                with self._deciding(it.id) as steps:
                    steps.failed(stop)
        else:
            with self._deciding(it.id) as steps:
                steps.investigated(report)

    @contextlib.contextmanager
    def _deciding(self, number: int) -> Iterator[Steps]:
        with self.store.writing() as tx:
            if not tx.investigations.take(number, self.claim):
                raise _ClaimLost
            steps = Steps(tx, tx.investigations.get(number), self.settings, self.inventory, self.overrides)
            yield steps
            tx.investigations.save(steps.it)

    def _read(self, number: int) -> Investigation:
        with self.store.reading() as tx:
            return tx.investigations.get(number)
