"""The service's threads: a worker for each incident that is due, and the periodic tasks."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta

import httpx

from ..engine import inspection
from ..engine.controller import Controller
from ..engine.execution import ProgressListener
from ..errors import BadInput
from ..inventory.hosts import load_validated_inventory
from ..model.incident import BlockReason
from ..notify import sender
from ..notify.silences import Silences
from ..store.database import StoreDown, Transaction
from .context import Context

_log = logging.getLogger(__name__)
_NOTICES_KEPT = timedelta(days=30)
_AFTER_A_FAILURE = 5
_AFTER_ALERTMANAGER_FAILED = 15


@dataclass
class Dispatcher:
    context: Context
    listener: ProgressListener
    # By their claims' tokens.
    _workers: dict[str, threading.Thread] = field(default_factory=dict)
    _has_begun: bool = False

    def dispatch(self) -> None:
        self._workers = {token: worker for token, worker in self._workers.items() if worker.is_alive()}
        # An idle service only reads.
        with self.context.store.reading() as tx:
            if self._has_begun and not self._due(tx) and not tx.claims.lapsed(self._workers):
                return
        with self.context.store.writing() as tx:
            if not self._has_begun:
                # The settings that they wait on may have changed.
                tx.incidents.wake()
            tx.claims.release_expired(self._workers)
            drivers = {incident_id: self._driver() for incident_id in self._due(tx)}
            for incident_id, driver in drivers.items():
                tx.claims.take(incident_id, driver.claim)
        self._has_begun = True
        for incident_id, driver in drivers.items():
            worker = threading.Thread(target=self._work, args=(driver, incident_id), daemon=True)
            worker.start()
            self._workers[driver.claim.token] = worker

    def wait_for_workers(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for worker in list(self._workers.values()):
            worker.join(max(0, deadline - time.monotonic()))

    def _due(self, tx: Transaction) -> list[int]:
        settings = self.context.settings
        return tx.claims.due(settings.service.workers - len(self._workers), settings.fleet.investigations)

    def _driver(self) -> Controller:
        context, drain_wait = self.context, self.context.settings.service.drain_wait
        parts = context.store, context.settings, context.inventory, context.executor
        return Controller(*parts, self.listener, drain_wait=drain_wait, stopping=context.stopping)

    def _work(self, driver: Controller, incident_id: int) -> None:
        about = {"fields": {"incident": incident_id}}
        try:
            driver.drive(incident_id)
        except StoreDown as error:
            _log.error("%s", error, extra=about)
        except Exception:
            _log.exception("Work on an incident failed, and is taken up again when its claim lapses.", extra=about)
        self.context.nudged.set()


def repeat(
    name: str,
    chore: Callable[[], None],
    seconds: float,
    until: threading.Event,
    *,
    nudged: threading.Event | None = None,
) -> threading.Thread:
    def keep_at_it() -> None:
        while not until.is_set():
            if not _succeeds(name, chore):
                until.wait(_AFTER_A_FAILURE)
            if (nudged or until).wait(seconds) and nudged:
                nudged.clear()

    thread = threading.Thread(target=keep_at_it, name=name, daemon=True)
    thread.start()
    return thread


def _succeeds(name: str, chore: Callable[[], None]) -> bool:
    try:
        chore()
    except BadInput as error:
        _log.error("%s", error, extra={"fields": {"chore": name}})
    except Exception:
        _log.exception("A chore failed.", extra={"fields": {"chore": name}})
    else:
        return True
    return False


def send_heartbeat(context: Context) -> None:
    with context.store.writing() as tx:
        tx.heartbeat.record(None if context.stopping.is_set() else context.settings)


def read_inventory(context: Context) -> None:
    """If it cannot be read, the last good one stays."""
    if not context.stopping.wait(context.settings.service.inventory_refresh):
        context.inventory = load_validated_inventory(context.settings)


def resync_fenced_nodes(context: Context) -> None:
    with context.store.reading() as tx:
        is_urgent = tx.counts.waiting_by_reason()[BlockReason.BUDGET_OUT_OF_SERVICE] > 0
        seconds = min(context.settings.service.review_every, 60) if is_urgent else context.settings.service.review_every
        before = tx.now - timedelta(seconds=seconds)
    parts = context.store, context.settings, context.inventory, context.executor
    while not context.stopping.is_set() and inspection.resync_one(*parts, before):
        context.nudged.set()


def sync_silences(context: Context, silences: Silences) -> None:
    try:
        silences.sync(context.inventory)
    except httpx.HTTPError as error:
        _log.warning(
            "Alertmanager at %s takes no silences, and repairs go on without: %s", silences.client.base_url, error
        )
        context.stopping.wait(_AFTER_ALERTMANAGER_FAILED)


def post_digest(context: Context) -> None:
    with context.store.writing() as tx:
        sender.post_digest(tx, context.settings.notifications.digest_at)


def delete_old_data(context: Context) -> None:
    with context.store.writing() as tx:
        days = context.settings.service.keep_artifacts_days
        if dropped := tx.attempts.drop_artifacts_before(tx.now - timedelta(days=days)):
            tx.audit.record("artifacts_dropped", f"of {dropped} attempts that ended over {days} days ago")
        tx.outbox.forget_before(tx.now - _NOTICES_KEPT)
