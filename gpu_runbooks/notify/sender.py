"""Sends the outbox through Apprise, and writes the daily digest. No repair ever waits for it."""

from __future__ import annotations

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, time, timedelta
from typing import Any

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason

from ..engine import messages
from ..errors import BadInput
from ..model.incident import State
from ..settings.sections import Notifications
from ..store.audit import Notification, Tier
from ..store.database import Store, Transaction
from ..store.queries import IncidentRow

# What is due together goes as one message, so that a bad hour is not a hundred pages.
_IN_ONE_MESSAGE = 20
_SENDING_TIME = timedelta(minutes=2)
_GIVE_UP_AFTER = timedelta(days=1)
_RETRY_AFTER = timedelta(seconds=5), timedelta(minutes=15)
_KINDS = {Tier.PAGE: "failure", Tier.NOTIFY: "info", Tier.DIGEST: "info"}
_log = logging.getLogger(__name__)
_DAY = timedelta(days=1)


@dataclass(frozen=True)
class _Destination:
    # For logs, which must not have its URL.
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
                _destination(f"notifications.{tier}.{number}", url.get_secret_value())
                for number, url in enumerate(getattr(settings, tier))
            ]
            for tier in Tier
        }
        # A page must reach somebody.
        return cls(store, listed | {Tier.PAGE: listed[Tier.PAGE] or listed[Tier.NOTIFY]}, settings.service_url)

    def deliver(self) -> None:
        while notices := self._take():
            for tier in Tier:
                self._send(tier, [notice for notice in notices if notice.tier is tier])

    def _take(self) -> list[Notification]:
        with self.store.reading() as tx:
            if not tx.outbox.due(1):
                return []
        with self.store.writing() as tx:
            notices = tx.outbox.due(_IN_ONE_MESSAGE)
            for notice in notices:
                # Another replica leaves it alone meanwhile, and sends it if this one dies.
                tx.outbox.reschedule(notice, _SENDING_TIME)
            return notices

    def _send(self, tier: Tier, notices: list[Notification]) -> None:
        current = [notice for notice in notices if self._age(notice) < _GIVE_UP_AFTER]
        for destination in self.destinations[tier]:
            owed = [notice for notice in current if destination.fingerprint not in notice.delivered]
            if owed and self._notify(destination, tier, owed):
                for notice in owed:
                    notice.delivered.append(destination.fingerprint)
        everyone = {destination.fingerprint for destination in self.destinations[tier]}
        with self.store.writing() as tx:
            for notice in notices:
                is_done = notice not in current or everyone.issubset(notice.delivered)
                wait = min(max(self._age(notice), _RETRY_AFTER[0]), _RETRY_AFTER[1])
                tx.outbox.reschedule(notice, None if is_done else wait)

    def _notify(self, destination: _Destination, tier: Tier, notices: list[Notification]) -> bool:
        first, *others = notices
        title = first.title + (f", and {len(others)} more" if others else "")
        body = "\n\n".join((self._linked(first), *(f"{notice.title}\n{self._linked(notice)}" for notice in others)))
        if destination.apprise.notify(body, title, notify_type=_KINDS[tier], body_format="text"):
            return True
        self.failures[tier] += 1
        _log.warning("%s did not take a notice, which will be tried again: %s", destination.setting, title)
        return False

    def _linked(self, notice: Notification) -> str:
        if not self.service_url:
            return notice.body
        incident = messages.incident_of(notice)
        return f"{notice.body}\n{self.service_url.rstrip('/')}/console/" + (f"incidents/{incident}" if incident else "")

    def _age(self, notice: Notification) -> timedelta:
        now = self.store.clock()
        return now - (notice.created_at or now)


def _destination(setting: str, url: str) -> _Destination:
    # Imported here because it is slow to load, and many sites have no use for it.
    from apprise import Apprise

    # Its own messages can quote the URL.
    logging.getLogger("apprise").disabled = True
    apprise = Apprise()
    if not apprise.add(url):
        raise BadInput(f"{setting}: Apprise does not know this kind of URL, or a part of it is missing")
    return _Destination(setting, hashlib.sha256(url.encode()).hexdigest()[:12], apprise)


def post_digest(tx: Transaction, at: time) -> None:
    """Covers the day that ended at the latest such time, which is UTC unless it has a zone. An empty day has none."""
    zone = at.tzinfo or UTC
    end = datetime.combine(tx.now.astimezone(zone).date(), at, zone)
    end -= _DAY if end > tx.now else timedelta()
    title = f"GPU repairs in the day to {messages.moment(end.astimezone(UTC))}"
    if tx.outbox.has(title):
        return
    ended = tx.counts.ended_between(end - _DAY, end)
    mended = [it for it in ended if it.state in (State.RECOVERED, State.MITIGATED)]
    observed = [it for it in ended if it.reason == Reason.CHECK_MODE.value]
    left = [it for it in ended if it.state == State.NO_ACTION and it.reason != Reason.CHECK_MODE.value]
    needs = [
        *(f"the breaker of the {scope} is open" for scope in tx.breakers.open()),
        *map(messages.pause, tx.pauses.active()),
        *_by_ending([*observed, *(it for it in tx.counts.unresolved() if it.state != State.OPEN)]),
    ]
    if not ended and not needs:
        return
    happened = f"{len(ended)} incidents ended" + "".join(f"; {line}" for line in _by_ending(left))
    body = messages.account(happened, "; ".join(_by_ending(mended)) or "Nothing.", "; ".join(needs) or "Nothing.")
    tx.outbox.add(Notification(title, Tier.DIGEST, title, body))


def _by_ending(briefs: Iterable[IncidentRow]) -> list[str]:
    nodes = defaultdict(list)
    for brief in briefs:
        nodes[messages.ending(brief.state, brief.reason) + " and fenced" * brief.is_out].append(brief.node)
    return [f"{len(its)} {ending}: {messages.names(sorted(set(its)))}" for ending, its in nodes.items()]
