"""Parses times as scripts and spreadsheets write them, and defines a report's time window.

An ambiguous date such as 03/04/2024 is an error unless the file's other dates show which number is the day.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from enum import Enum

from ..documents import in_utc
from ..errors import BadInput
from ..settings.sections import seconds_in

HOUR, DAY = 3600, 86400
_MAX_LENGTH = 64
_UNIX = re.compile(r"(?P<seconds>\d{10}(?:\.\d+)?)|(?P<milliseconds>\d{13})")
_WRITTEN = re.compile(
    r"(?P<day>.+?)(?:(?:,? |T)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?P<half>[AP]M)?"
    r" ?(?:Z|UTC|GMT)?(?P<offset>[+-]\d\d(?::?\d\d)?)?(?: UTC)?)?"
)
_PLAIN_DAYS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%a %d %b %Y")


class Order(Enum):
    DAY_FIRST = ("%d %m %Y", "%d %m %y")
    MONTH_FIRST = ("%m %d %Y", "%m %d %y")


def order_of(texts: Iterable[str]) -> Order | None:
    """Infer the day and month order from dates such as 30/03/2024. Return None if none shows it, or they disagree."""
    written = (_parts(text) for text in texts if not text[:4].isdigit())
    readings = (_possible_dates(parts["day"]) for parts in written if parts)
    proven = {order for it in readings if len(it) == 1 for order in it}
    return proven.pop() if len(proven) == 1 else None


def parse_time(text: str, order: Order | None) -> datetime:
    """Parse a time and convert it to UTC, which is also the default zone. Raise ValueError with the reason."""
    read = _parse_iso_or_unix(text) or _parse_spreadsheet_time(text, order)
    if not 1970 <= read.year < 9999:
        raise ValueError("has a year that is out of range")
    return in_utc(read)


def _parse_iso_or_unix(text: str) -> datetime | None:
    if unix := _UNIX.fullmatch(text):
        return datetime.fromtimestamp(float(unix["seconds"] or int(unix["milliseconds"]) / 1000), UTC)
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def _parse_spreadsheet_time(text: str, order: Order | None) -> datetime:
    parts = _parts(text)
    readings = _possible_dates(parts["day"]) if parts else {}
    days = {readings[order]} if order and order in readings else set(readings.values())
    if len(days) > 1:
        raise ValueError(f"is ambiguous: write it as {' or '.join(map(str, sorted(days)))}")
    if parts and days:
        hour = int(parts["hour"] or 0)
        if parts["half"] and hour <= 12:
            hour = hour % 12 + 12 * (parts["half"] == "PM")
        with suppress(ValueError):
            return datetime.fromisoformat(f"{days.pop()}T{hour:02}{parts['rest'] or ''}{parts['offset'] or ''}")
    raise ValueError("is not a time; write it as 2024-03-30 14:05:00")


def _parts(text: str) -> re.Match[str] | None:
    return _WRITTEN.fullmatch(" ".join(text.upper().split())) if len(text) <= _MAX_LENGTH else None


@functools.lru_cache(maxsize=4096)
def _possible_dates(written: str) -> dict[Order, date]:
    """Return the date that the text means in each day and month order. A date with dots is always day first."""
    words = " ".join(re.split(r"[ ,./-]+", written))
    days = {it: _day(words, (*_PLAIN_DAYS, *(Order.DAY_FIRST if "." in written else it).value)) for it in Order}
    return {order: day for order, day in days.items() if day}


def _day(words: str, forms: Iterable[str]) -> date | None:
    for form in forms:
        with suppress(ValueError):
            return datetime.strptime(words, form).date()  # noqa: DTZ007
    return None


@dataclass(frozen=True)
class Window:
    """The time range that the user asked for. A missing bound means as far as the history goes."""

    since: datetime | None = None
    until: datetime | None = None

    @classmethod
    def parse(cls, since: str | None, until: str | None, now: datetime) -> Window:
        """Parse both bounds. Each is a time, or an age such as 30d."""
        window = cls(_parse_bound("since", since, now), _parse_bound("until", until, now))
        if window.since and window.since >= (window.until or now):
            raise BadInput(f"since: {window.since:%F %T} UTC is not before {'until' if window.until else 'now'}")
        return window

    @classmethod
    def of_quarter(cls, name: str, now: datetime) -> Window:
        """The calendar quarter `last`, `this`, or one such as 2026Q3."""
        named = re.fullmatch(r"(20\d\d)[ -]?Q([1-4])", name.strip().upper())
        # Quarters are counted from the year 0.
        current = 4 * now.year + (now.month - 1) // 3
        number = 4 * int(named[1]) + int(named[2]) - 1 if named else {"this": current, "last": current - 1}.get(name)
        if number is None or number > current:
            raise BadInput(f"quarter: {name[:40]!r} is not last, this, or a quarter that has begun, such as 2026Q3")
        return cls(*(datetime(it // 4, it % 4 * 3 + 1, 1, tzinfo=UTC) for it in (number, number + 1)))


@dataclass(frozen=True)
class Span:
    """The time range, in Unix seconds, over which losses and rates are computed."""

    start: float
    end: float

    @property
    def days(self) -> float:
        return (self.end - self.start) / DAY


def stamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat().replace("+00:00", "Z")


def _parse_bound(name: str, text: str | None, now: datetime) -> datetime | None:
    if text is None:
        return None
    if (seconds := seconds_in(text)) is not None:
        return now - timedelta(seconds=seconds)
    try:
        return parse_time(text.strip(), None)
    except ValueError as error:
        raise BadInput(f"{name}: {text[:40]!r} {error}, or give a length such as 30d") from None
