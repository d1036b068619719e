"""What the service does again and again. Each chore has a thread, so that none holds up another, or a repair."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from datetime import timedelta

import httpx

from ..engine import review
from ..engine.admission import Gate
from ..engine.permission import load_checked
from ..errors import BadInput
from ..telling import digest
from ..telling.silences import Silences
from .context import Context

_NOTICES_KEPT = timedelta(days=30)
_AFTER_A_FAILURE = 5
_AFTER_ALERTMANAGER_FAILED = 15
_log = logging.getLogger(__name__)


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


def say_present(context: Context) -> None:
    with context.store.writing() as books:
        books.presence.note(None if context.stopping.is_set() else context.settings)


def read_inventory(context: Context) -> None:
    """If it cannot be read, the last good one stays."""
    if not context.stopping.wait(context.settings.service.inventory_refresh):
        context.inventory = load_checked(context.settings)


def review_fenced_nodes(context: Context) -> None:
    with context.store.reading() as books:
        is_urgent = books.figures.waiting_by_reason()[Gate.BUDGET_OUT_OF_SERVICE] > 0
        seconds = min(context.settings.service.review_every, 60) if is_urgent else context.settings.service.review_every
        before = books.now - timedelta(seconds=seconds)
    parts = context.store, context.settings, context.inventory, context.executor
    while not context.stopping.is_set() and review.one(*parts, before):
        context.nudged.set()


def keep_silences(context: Context, silences: Silences) -> None:
    try:
        silences.keep_in_step(context.inventory)
    except httpx.HTTPError as error:
        _log.warning(
            "Alertmanager at %s takes no silences, and repairs go on without: %s", silences.client.base_url, error
        )
        context.stopping.wait(_AFTER_ALERTMANAGER_FAILED)


def post_digest(context: Context) -> None:
    with context.store.writing() as books:
        digest.post(books, context.settings.notifications.digest_at)


def tidy(context: Context) -> None:
    with context.store.writing() as books:
        days = context.settings.service.keep_artifacts_days
        if dropped := books.attempts.drop_artifacts_before(books.now - timedelta(days=days)):
            books.audit.record("artifacts_dropped", f"of {dropped} attempts that ended over {days} days ago")
        books.outbox.forget_before(books.now - _NOTICES_KEPT)
