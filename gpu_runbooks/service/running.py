"""Starts the service, and stops it cleanly."""

from __future__ import annotations

import logging
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import uvicorn
from fastapi import FastAPI

from .. import heap
from ..console import site
from ..engine.permission import load_checked
from ..errors import BadInput
from ..settings import Settings
from ..settings.service import Service
from ..site.executors import executor_of
from ..store import presence
from ..store.database import Store, StoreDown
from ..telling.courier import Courier
from ..telling.silences import Silences
from . import api, chores, logs
from .callers import Callers
from .context import Context
from .dispatcher import Dispatcher
from .metrics import Meter

_LAST_SECONDS = 10
_log = logging.getLogger(__name__)


def serve(settings: Settings, host: str, port: int, on_ready: Callable[[Context, str], None] = lambda *_: None) -> None:
    """Until SIGTERM or SIGINT. `on_ready` is told the address."""
    heap.use_one_arena()
    logs.configure()
    callers = Callers.of(settings.service)
    store = _open_store(settings)
    courier = Courier.of(store, settings.notifications)
    silences = Silences.of(store, settings.alertmanager) if settings.alertmanager else None
    context = Context(settings, store, executor_of(settings), load_checked(settings))
    meter = Meter(context, courier)
    app = api.build(context, callers, meter.registry)
    site.mount(app, context, callers)
    server = _server(app, settings.service)
    listener = _listen(host, port)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    dispatcher = Dispatcher(context, meter)
    workers = _start_chores(context, dispatcher, courier, silences)
    address = f"{'https' if settings.service.tls_key else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
    _log.info("Listening on %s in %s mode.", address, settings.mode, extra={"fields": {"mode": settings.mode}})
    try:
        on_ready(context, address)
        server.run([listener])
    finally:
        _stop(context, dispatcher, workers)


def _open_store(settings: Settings) -> Store:
    store = Store.for_repairs(settings)
    try:
        with store.writing() as books:
            books.presence.note(settings)
        if store.is_new:
            _log.warning("There was no database, so a new one was made, with no pauses (%s).", store.place)
    except StoreDown as error:
        if not settings.database_url:
            store.prepare()
        # A server may well come back, or a disk be cleared, and until then senders get 503.
        _log.error("%s", error)
    return store


def _server(app: FastAPI, settings: Service) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        ssl_certfile=settings.tls_certificate,
        ssl_keyfile=settings.tls_key,
        # Empty, so that a key with a passphrase is an error and no prompt.
        ssl_keyfile_password="",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_LAST_SECONDS,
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
    # asyncio leaves this off for such a socket, and each answer's body would wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _start_chores(
    context: Context, dispatcher: Dispatcher, courier: Courier, silences: Silences | None
) -> list[threading.Thread]:
    """Gives those that start playbooks."""
    repeat = partial(chores.repeat, until=context.stopping)
    repeat("presence", partial(chores.say_present, context), presence.RENEW_EVERY_SECONDS)
    repeat("notifications", courier.deliver, 1)
    repeat("inventory", partial(chores.read_inventory, context), 0)
    repeat("readiness", context.executor.get_ready, 10)
    repeat("retention", partial(chores.tidy, context), 3600)
    if context.settings.notifications.digest:
        repeat("digest", partial(chores.post_digest, context), 60)
    if silences:
        repeat("silences", partial(chores.keep_silences, context, silences), 1)
    return [
        repeat("dispatch", dispatcher.dispatch, 0.5, nudged=context.nudged),
        repeat("review", partial(chores.review_fenced_nodes, context), 5),
    ]


def _stop(context: Context, dispatcher: Dispatcher, threads: list[threading.Thread]) -> None:
    """A playbook that has begun to act gets time to finish. Whatever is cut short goes on after the restart."""
    _log.info("Stopping.")
    dispatching, reviewing = threads
    context.stopping.set()
    dispatching.join(_LAST_SECONDS)
    if not context.executor.outlives_us:
        dispatcher.wait_for_workers(context.settings.service.stop_grace)
    context.executor.closing.set()
    dispatcher.wait_for_workers(_LAST_SECONDS)
    reviewing.join(_LAST_SECONDS)
    with suppress(StoreDown):
        chores.say_present(context)
    _log.info("Stopped.")
