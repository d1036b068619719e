"""Sends the outbox through Apprise, and writes the daily digest. No repair ever waits for it."""

from __future__ import annotations

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, time, timedelta
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason

from ..engine import messages
from ..errors import BadInput
from ..model.incident import State
from ..settings.sections import Notifications, read_secret
from ..store.audit import Notification, Tier
from ..store.database import Store, Transaction
from ..store.queries import IncidentRow

# Notifications that are due together go as one message, so that a bad hour is not a hundred pages.
_BATCH_SIZE = 20
_SENDING_TIME = timedelta(minutes=2)
_GIVE_UP_AFTER = timedelta(days=1)
_RETRY_AFTER = timedelta(seconds=5), timedelta(minutes=15)
_KINDS = {Tier.PAGE: "failure", Tier.NOTIFY: "info", Tier.DIGEST: "info"}
_log = logging.getLogger(__name__)
_DAY = timedelta(days=1)


@dataclass(frozen=True)
class _Destination:
    # The setting's name, for logs. The URL holds credentials and must not be logged.
    setting: str
    fingerprint: str
    apprise: Any


@dataclass
class Sender:
    store: Store
    destinations: dict[Tier, list[_Destination]]
    service_url: str | None = None
    failures: Counter[Tier] = field(default_factory=Counter)

    @classmethod
    def of(cls, store: Store, settings: Notifications) -> Sender:
        listed = {
            tier: [
                _destination(f"notifications.{tier}.{number}", url)
                for number, url in enumerate(getattr(settings, tier))
            ]
            for tier in Tier
        }
        # Without a destination for pages, they go to the `notify` destinations.
        return cls(store, listed | {Tier.PAGE: listed[Tier.PAGE] or listed[Tier.NOTIFY]}, settings.service_url)

    def deliver(self) -> None:
        while notifications := self._take():
            for tier in Tier:
                self._send(tier, [notification for notification in notifications if notification.tier is tier])

    def _take(self) -> list[Notification]:
        with self.store.reading() as tx:
            if not tx.outbox.due(1):
                return []
        with self.store.writing() as tx:
            notifications = tx.outbox.due(_BATCH_SIZE)
            for notification in notifications:
                # Other replicas skip it for this long, and send it afterwards if this one has died.
                tx.outbox.reschedule(notification, _SENDING_TIME)
            return notifications

    def _send(self, tier: Tier, notifications: list[Notification]) -> None:
        current = [notification for notification in notifications if self._age(notification) < _GIVE_UP_AFTER]
        for destination in self.destinations[tier]:
            undelivered = [
                notification for notification in current if destination.fingerprint not in notification.delivered
            ]
            if undelivered and self._notify(destination, tier, undelivered):
                for notification in undelivered:
                    notification.delivered.append(destination.fingerprint)
        fingerprints = {destination.fingerprint for destination in self.destinations[tier]}
        with self.store.writing() as tx:
            for notification in notifications:
                is_done = notification not in current or fingerprints.issubset(notification.delivered)
                wait = min(max(self._age(notification), _RETRY_AFTER[0]), _RETRY_AFTER[1])
                tx.outbox.reschedule(notification, None if is_done else wait)

    def _notify(self, destination: _Destination, tier: Tier, notifications: list[Notification]) -> bool:
        first, *others = notifications
        title = first.title + (f", and {len(others)} more" if others else "")
        body = "\n\n".join(
            (
                self._body_with_link(first),
                *(f"{notification.title}\n{self._body_with_link(notification)}" for notification in others),
            )
        )
        if destination.apprise.notify(body, title, notify_type=_KINDS[tier], body_format="text"):
            return True
        self.failures[tier] += 1
        _log.warning("%s did not accept a notification, which will be retried: %s", destination.setting, title)
        return False

    def _body_with_link(self, notification: Notification) -> str:
        if not self.service_url:
            return notification.body
        return f"{notification.body}\n{self.service_url}/console/{messages.page_of(notification)}"

    def _age(self, notification: Notification) -> timedelta:
        now = self.store.clock()
        return now - (notification.created_at or now)


def _destination(setting: str, given: SecretStr | Path) -> _Destination:
    # Imported here because it is slow to load, and many sites have no use for it.
    from apprise import Apprise

    # Apprise's own log messages can quote the URL.
    logging.getLogger("apprise").disabled = True
    url = read_secret(given, setting) if isinstance(given, Path) else given.get_secret_value()
    apprise = Apprise()
    if not apprise.add(url):
        raise BadInput(f"{setting}: Apprise does not know this kind of URL, or a part of it is missing")
    return _Destination(setting, hashlib.sha256(url.encode()).hexdigest()[:12], apprise)


def post_digest(tx: Transaction, at: time) -> None:
    """Queues the digest of the 24 hours up to the latest `at` (UTC unless it has a zone), unless it would be empty."""
    zone = at.tzinfo or UTC
    end = datetime.combine(tx.now.astimezone(zone).date(), at, zone)
    end -= _DAY if end > tx.now else timedelta()
    title = f"GPU repairs in the day to {messages.moment(end.astimezone(UTC))}"
    if tx.outbox.has(title):
        return
    ended = tx.counts.ended_between(end - _DAY, end)
    repaired = [it for it in ended if it.state in (State.RECOVERED, State.MITIGATED)]
    observed = [it for it in ended if it.reason == Reason.CHECK_MODE.value]
    no_action = [it for it in ended if it.state == State.NO_ACTION and it.reason != Reason.CHECK_MODE.value]
    needs = [
        *(f"the breaker of the {scope} is open" for scope in tx.breakers.open()),
        *map(messages.pause, tx.pauses.active()),
        *_by_ending([*observed, *(it for it in tx.counts.unresolved() if it.state != State.OPEN)]),
    ]
    if not ended and not needs:
        return
    happened = f"{len(ended)} incidents ended" + "".join(f"; {line}" for line in _by_ending(no_action))
    body = messages.body(happened, "; ".join(_by_ending(repaired)) or "Nothing.", "; ".join(needs) or "Nothing.")
    tx.outbox.add(Notification(title, Tier.DIGEST, title, body))


def _by_ending(rows: Iterable[IncidentRow]) -> list[str]:
    nodes = defaultdict(list)
    for row in rows:
        nodes[messages.ending(row.state, row.reason) + " and fenced" * row.is_out].append(row.node)
    return [f"{len(names)} {ending}: {messages.names(sorted(set(names)))}" for ending, names in nodes.items()]
