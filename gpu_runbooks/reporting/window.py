"""The stretch of time that a report is about."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from ..errors import BadInput
from ..history import times
from ..settings.fields import seconds_in

HOUR, DAY = 3600, 86400


@dataclass(frozen=True)
class Window:
    """As it was asked for. Without an edge it reaches as far as the history does."""

    since: datetime | None = None
    until: datetime | None = None

    @classmethod
    def parse(cls, since: str | None, until: str | None, now: datetime) -> Window:
        """Each is a time, or a length such as 30d back from now."""
        window = cls(_edge("since", since, now), _edge("until", until, now))
        if window.since and window.since >= (window.until or now):
            raise BadInput(f"since: {window.since:%F %T} UTC is not before {'until' if window.until else 'now'}")
        return window


@dataclass(frozen=True)
class Span:
    """The time over which losses and rates are taken, in Unix seconds."""

    start: float
    end: float

    @property
    def days(self) -> float:
        return (self.end - self.start) / DAY


def stamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat().replace("+00:00", "Z")


def _edge(name: str, text: str | None, now: datetime) -> datetime | None:
    if text is None:
        return None
    if (seconds := seconds_in(text)) is not None:
        return now - timedelta(seconds=seconds)
    try:
        return times.moment(text.strip(), None)
    except ValueError as error:
        raise BadInput(f"{name}: {text[:40]!r} {error}, or give a length such as 30d") from None
