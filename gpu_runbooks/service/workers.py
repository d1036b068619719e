"""The service's threads: a worker for each incident that is due, and the periodic tasks."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta

import httpx

from .. import heap
from ..engine import inspection, reported_runs, rollouts, survey
from ..engine.controller import Controller
from ..engine.execution import ProgressListener
from ..engine.jobs.controller import JobController
from ..errors import BadInput
from ..inventory.hosts import load_validated_inventory
from ..model.incident import BlockReason
from ..notify import sender
from ..notify.silences import Silences
from ..store.database import StoreDown, Transaction
from .context import Context

_log = logging.getLogger(__name__)
_NOTIFICATIONS_KEPT = timedelta(days=30)
_RETRY_SECONDS = 5
_JOB_WORKERS = 3
_LONGEST_REST = 120
_ALERTMANAGER_RETRY_SECONDS = 15


@dataclass
class Dispatcher:
    """Claims the incidents that are due, and starts a worker thread for each."""

    context: Context
    listener: ProgressListener
    # Keyed by claim token.
    _workers: dict[str, threading.Thread] = field(default_factory=dict)
    # Keyed by investigation.
    _job_workers: dict[int, threading.Thread] = field(default_factory=dict)
    _has_begun: bool = False

    def dispatch(self) -> None:
        self._workers = {token: worker for token, worker in self._workers.items() if worker.is_alive()}
        # An idle service only reads.
        with self.context.store.reading() as tx:
            if self._has_begun and not self._due(tx) and not tx.claims.expired(self._workers):
                return
        with self.context.store.writing() as tx:
            if not self._has_begun:
                # Waiting incidents are rechecked at start-up, because the settings may have changed.
                tx.incidents.wake()
            tx.claims.release_expired(self._workers)
            controllers = {incident_id: self._controller() for incident_id in self._due(tx)}
            for incident_id, controller in controllers.items():
                tx.claims.take(incident_id, controller.claim)
        self._has_begun = True
        for incident_id, controller in controllers.items():
            worker = threading.Thread(target=self._work, args=(controller, incident_id), daemon=True)
            worker.start()
            self._workers[controller.claim.token] = worker

    def dispatch_jobs(self) -> None:
        """The same for the investigations of jobs. Their workers claim them."""
        self._job_workers = {number: worker for number, worker in self._job_workers.items() if worker.is_alive()}
        with self.context.store.reading() as tx:
            due = [it for it in tx.investigations.due(2 * _JOB_WORKERS) if it not in self._job_workers]
        for number in due[: _JOB_WORKERS - len(self._job_workers)]:
            self._job_workers[number] = threading.Thread(target=self._work_on_job, args=(number,), daemon=True)
            self._job_workers[number].start()

    def wait_for_workers(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for worker in [*self._workers.values(), *self._job_workers.values()]:
            worker.join(max(0, deadline - time.monotonic()))

    def _due(self, tx: Transaction) -> list[int]:
        settings = self.context.settings
        return tx.claims.due(settings.service.workers - len(self._workers), settings.fleet.investigations)

    def _controller(self) -> Controller:
        # The event is read first, so that a worker with outdated settings is always told.
        context, handing_over = self.context, self.context.handing_over
        drain_wait = context.settings.service.drain_wait
        parts = context.store, context.settings, context.inventory, context.executor
        return Controller(*parts, self.listener, drain_wait=drain_wait, stopping=handing_over)

    def _work(self, controller: Controller, incident_id: int) -> None:
        log_fields = {"fields": {"incident": incident_id}}
        try:
            controller.drive(incident_id)
        except StoreDown as error:
            _log.error("%s", error, extra=log_fields)
        except Exception:
            _log.exception("Work on an incident failed, and is retried when its claim expires.", extra=log_fields)
        self.context.nudged.set()

    def _work_on_job(self, number: int) -> None:
        context = self.context
        controller = JobController(context.store, context.settings, context.inventory, context.executor)
        if not _succeeds("jobs", lambda: controller.drive(number)):
            context.stopping.wait(_RETRY_SECONDS)
        context.nudged.set()


def repeat(
    name: str,
    task: Callable[[], None],
    seconds: float,
    until: threading.Event,
    *,
    nudged: threading.Event | None = None,
) -> threading.Thread:
    """Runs a periodic task in a thread, every `seconds` or as soon as `nudged` is set, until `until` is set."""

    def loop() -> None:
        while not until.is_set():
            if not _succeeds(name, task):
                until.wait(_RETRY_SECONDS)
            if (nudged or until).wait(seconds) and nudged:
                nudged.clear()

    thread = threading.Thread(target=loop, name=name, daemon=True)
    thread.start()
    return thread


def _succeeds(name: str, task: Callable[[], object]) -> bool:
    try:
        task()
    except BadInput as error:
        _log.error("%s", error, extra={"fields": {"task": name}})
    except Exception:
        _log.exception("A periodic task failed.", extra={"fields": {"task": name}})
    else:
        return True
    return False


def send_heartbeat(context: Context) -> None:
    with context.store.writing() as tx:
        tx.heartbeat.record(None if context.stopping.is_set() else context.settings)


def read_inventory(context: Context) -> None:
    """Waits for the refresh interval, then reloads the inventory. If that fails, the last good one stays in use."""
    if not context.stopping.wait(context.settings.service.inventory_refresh):
        settings = context.settings
        inventory = load_validated_inventory(settings)
        if settings is context.settings:
            context.inventory = inventory
        heap.give_back()


def survey_fleet(context: Context) -> None:
    """Asks the schedulers, moves the rollouts on, and waits. The longer that takes, the less often it is done."""
    began, settings, inventory = time.monotonic(), context.settings, context.inventory
    found = survey.take(context.store, settings, inventory, context.executor)
    if not context.stopping.is_set():
        with context.store.writing() as tx:
            rollouts.advance(tx, settings, inventory, found)
    context.nudged.set()
    longest_rest = _LONGEST_REST + settings.service.survey_every
    context.stopping.wait(min(max(settings.service.survey_every, 4 * (time.monotonic() - began)), longest_rest))


def collect_reports(context: Context) -> None:
    if reported_runs.collect(context.store, context.settings):
        context.nudged.set()


def resync_fenced_nodes(context: Context) -> None:
    """Finds nodes that were resumed by hand.

    It checks more often while a repair waits for the out-of-service budget.
    """
    with context.store.reading() as tx:
        is_urgent = tx.counts.waiting_by_reason()[BlockReason.BUDGET_OUT_OF_SERVICE] > 0
        seconds = min(context.settings.service.review_every, 60) if is_urgent else context.settings.service.review_every
        before = tx.now - timedelta(seconds=seconds)
    parts = context.store, context.settings, context.inventory, context.executor
    while not context.stopping.is_set() and inspection.resync_one(*parts, before):
        context.nudged.set()


def sync_silences(context: Context, silences: Silences | None) -> None:
    if silences is None:
        return
    try:
        silences.sync(context.inventory)
    except httpx.HTTPError as error:
        _log.warning(
            "Alertmanager at %s did not accept silences; repairs continue: %s", silences.client.base_url, error
        )
        context.stopping.wait(_ALERTMANAGER_RETRY_SECONDS)


def post_digest(context: Context) -> None:
    if context.settings.notifications.digest:
        with context.store.writing() as tx:
            sender.post_digest(tx, context.settings.notifications.digest_at)


def delete_old_data(context: Context) -> None:
    with context.store.writing() as tx:
        days = context.settings.service.keep_artifacts_days
        if dropped := tx.attempts.drop_artifacts_before(tx.now - timedelta(days=days)):
            tx.audit.record("artifacts_dropped", f"of {dropped} attempts that ended over {days} days ago")
        tx.investigations.drop_reports_before(tx.now - timedelta(days=days))
        tx.outbox.delete_before(tx.now - _NOTIFICATIONS_KEPT)
