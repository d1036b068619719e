"""The serve command: starts the service with JSON logs, and stops it cleanly."""

from __future__ import annotations

import json
import logging
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import uvicorn
from fastapi import FastAPI

from .. import heap
from ..console.app import mount
from ..errors import BadInput
from ..executors.local import executor_of
from ..inventory.hosts import load_validated_inventory
from ..notify.sender import Sender
from ..notify.silences import Silences
from ..service import api, workers
from ..service.auth import Callers
from ..service.context import Context
from ..service.metrics import MetricsCollector
from ..service.reloading import Reloader
from ..service.workers import Dispatcher
from ..settings import Settings
from ..settings.sections import Service
from ..store import controls
from ..store.database import Store, StoreDown

_SHUTDOWN_SECONDS = 10
_log = logging.getLogger(__name__)


def serve(settings: Settings, host: str, port: int, on_ready: Callable[[Context, str], None] = lambda *_: None) -> None:
    """Run the service until SIGTERM or SIGINT. `on_ready` is called with the service's URL once it listens."""
    heap.use_one_arena()
    configure_logging()
    callers = Callers.of(settings.service)
    store = _open_store(settings)
    sender = Sender.of(store, settings.notifications)
    silences = Silences.of(store, settings.alertmanager) if settings.alertmanager else None
    context = Context(settings, store, executor_of(settings), load_validated_inventory(settings))
    meter = MetricsCollector(context, sender)
    app = api.build(context, callers, meter.registry)
    mount(app, context, callers)
    server = _server(app, settings.service)
    listener = _listen(host, port)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    dispatcher = Dispatcher(context, meter)
    reloader = Reloader(context, callers, sender, silences)
    signal.signal(signal.SIGHUP, lambda *_: reloader.is_asked.set())
    threads = _start_workers(context, dispatcher, reloader)
    address = f"{'https' if settings.service.tls_key else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
    _log.info("Listening on %s in %s mode.", address, settings.mode, extra={"fields": {"mode": settings.mode}})
    try:
        on_ready(context, address)
        server.run([listener])
    finally:
        _stop(context, dispatcher, threads)


def _open_store(settings: Settings) -> Store:
    store = Store.for_repairs(settings)
    try:
        with store.writing() as tx:
            tx.heartbeat.record(settings)
        if store.is_new:
            _log.warning("There was no database, so a new one was made, with no pauses (%s).", store.place)
    except StoreDown as error:
        if not settings.database_url:
            store.prepare()
        # Keep running: the database server may return, or the disk be cleared. Until then senders get 503.
        _log.error("%s", error)
    return store


def _server(app: FastAPI, settings: Service) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        ssl_certfile=settings.tls_certificate,
        ssl_keyfile=settings.tls_key,
        # An empty password makes an encrypted key an error instead of a prompt.
        ssl_keyfile_password="",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    try:
        config.load()
    except OSError as error:
        raise BadInput(f"service.tls_certificate and tls_key cannot be used: {error.strerror}") from None
    return uvicorn.Server(config)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise BadInput(f"cannot listen on {host} port {port}: {error.strerror}") from None
    # asyncio does not set TCP_NODELAY on this socket, so each response body would lag its headers by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _start_workers(context: Context, dispatcher: Dispatcher, reloader: Reloader) -> list[threading.Thread]:
    """Start the background threads. Return those that start playbooks, which shutdown must wait for."""
    repeat = partial(workers.repeat, until=context.stopping)
    repeat("presence", partial(workers.send_heartbeat, context), controls.RENEW_EVERY_SECONDS)
    repeat("notifications", reloader.sender.deliver, 1)
    repeat("settings", reloader.check, 1)
    repeat("reports", partial(workers.collect_reports, context), 1)
    repeat("inventory", partial(workers.read_inventory, context), 0)
    repeat("readiness", lambda: context.executor.get_ready(), 10)
    repeat("retention", partial(workers.delete_old_data, context), 3600)
    repeat("digest", partial(workers.post_digest, context), 60)
    repeat("silences", lambda: workers.sync_silences(context, reloader.silences), 1)
    return [
        repeat("dispatch", dispatcher.dispatch, 0.5, nudged=context.nudged),
        repeat("review", partial(workers.resync_fenced_nodes, context), 5),
        repeat("jobs", dispatcher.dispatch_jobs, 0.5),
        repeat("survey", partial(workers.survey_fleet, context), 0),
    ]


def _stop(context: Context, dispatcher: Dispatcher, threads: list[threading.Thread]) -> None:
    """Shut down, giving running playbooks time to finish. Interrupted repairs resume after the restart."""
    _log.info("Stopping.")
    dispatching, resyncing, for_jobs, surveying = threads
    context.stopping.set()
    context.handing_over.set()
    dispatching.join(_SHUTDOWN_SECONDS)
    for_jobs.join(_SHUTDOWN_SECONDS)
    if not context.executor.outlives_runner:
        dispatcher.wait_for_workers(context.settings.service.stop_grace)
    context.executor.closing.set()
    dispatcher.wait_for_workers(_SHUTDOWN_SECONDS)
    resyncing.join(_SHUTDOWN_SECONDS)
    surveying.join(_SHUTDOWN_SECONDS)
    with suppress(StoreDown):
        workers.send_heartbeat(context)
    _log.info("Stopped.")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    # Enable only these two loggers: HTTP clients log their URLs, and a notification URL is a secret.
    logging.getLogger().addHandler(logging.NullHandler())
    for name, level in (("gpu_runbooks", logging.INFO), ("uvicorn", logging.WARNING)):
        logging.getLogger(name).addHandler(handler)
        logging.getLogger(name).setLevel(level)
