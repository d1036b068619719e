"""The times in a job's output. They have no zone, and often no year."""

from __future__ import annotations

import functools
import re
import time
from datetime import datetime, timezone

_TIME = re.compile(
    r"(?:\b[IWEF](?P<month>\d\d)(?P<day>\d\d) |\b(?P<year>20\d\d)-(?P<month2>\d\d)-(?P<day2>\d\d)[T _])"
    r"(?P<hour>[0-2]\d):(?P<minute>[0-5]\d):(?P<second>[0-5]\d)"
)
_HOUR = 3600
_DAY = 24 * _HOUR
_YEAR = 365 * _DAY


def time_of(line: str) -> float | None:
    """In whole seconds, since PyTorch's fractions do not keep the order."""
    found = _TIME.search(line, 0, 200)
    if not found:
        return None
    month, day = int(found["month"] or found["month2"]), int(found["day"] or found["day2"])
    # A node's zone may be a day ahead of UTC.
    midnight = _midnight(int(found["year"] or 0), month, day, int(time.time() // _DAY) + 1)
    if midnight is None:
        return None
    return midnight + int(found["hour"]) * _HOUR + int(found["minute"]) * 60 + int(found["second"])


@functools.lru_cache(maxsize=64)
def _midnight(year: int, month: int, day: int, last_day: int) -> float | None:
    this_year = time.gmtime(last_day * _DAY).tm_year
    for guess in [year] if year else range(this_year, this_year - 8, -1):
        try:
            midnight = datetime(guess, month, day, tzinfo=timezone.utc).timestamp()
        except ValueError:
            continue
        if year or midnight <= last_day * _DAY:
            return midnight
    return None


def between(earlier: float, later: float) -> float:
    """Whole years are dropped, since one of the two may have had its year guessed."""
    return (later - earlier + _YEAR / 2) % _YEAR - _YEAR / 2


def is_later(earlier: float | None, later: float | None, by: float) -> bool:
    """A gap of whole hours does not count, because a container and its host often differ in zone."""
    if earlier is None or later is None:
        return False
    gap = between(earlier, later)
    return gap > by and (gap < _HOUR / 2 or 90 < gap % _HOUR < _HOUR - 90)
