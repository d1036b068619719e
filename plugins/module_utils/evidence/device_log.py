"""Folds the kernel messages that components have formats for into events."""

from __future__ import annotations

import functools
import math
import re
from typing import Callable, Mapping, Optional, Sequence, Tuple

from ..model.log_format import LogFormat, Role
from ..model.snapshot import DeviceEvent

# From a line's position and the text before its message: its time in seconds, and the node's uptime if that is known.
Clock = Callable[[int, str], Tuple[float, Optional[float]]]
# A message's position, and the text before it.
Line = Tuple[int, str]
# Links go up and down, and make errors, while a node starts.
_BOOT_SECONDS = 300
_TIMES_KEPT = 200
# A serial console is slow.
_REPORT_SECONDS = 60
# Of each kind. More add nothing to a verdict.
_MAX_EVENTS = 256
compiled = functools.lru_cache(maxsize=None)(re.compile)


class _Lines:
    """Of an event's lines, the latest and the densest run, since a rate may have peaked long before the log's end."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._shortest = clock, math.inf
        self._latest: list[Line] = []
        self._densest: list[Line] = []

    def add(self, new: Sequence[Line]) -> None:
        self._latest += new
        if len(self._latest) < 2 * _TIMES_KEPT:
            return
        # A flood's lines come in groups.
        self._latest.sort()
        for at in range(0, len(self._latest) - _TIMES_KEPT, _TIMES_KEPT):
            run = self._latest[at : at + _TIMES_KEPT]
            (began, uptime), (ended, _) = self._clock(*run[0]), self._clock(*run[-1])
            if _counts(uptime) and 0 <= ended - began < self._shortest:
                self._densest, self._shortest = run, ended - began
        del self._latest[:-_TIMES_KEPT]

    def times(self) -> list[float]:
        latest = sorted(self._latest)
        moments = (self._clock(*line) for line in (*(it for it in self._densest if it < latest[0]), *latest))
        return [round(at, 3) for at, uptime in moments if _counts(uptime)]


def _counts(uptime: float | None) -> bool:
    return uptime is None or uptime > _BOOT_SECONDS


class DeviceLog:
    def __init__(self, formats: Sequence[LogFormat], report_lasts: int, clock: Clock) -> None:
        """The lines of one report have positions at most `report_lasts` after its first."""
        self._formats, self._report_lasts, self._clock = formats, report_lasts, clock
        self.has_news = False
        # The position and time of each open report's first line, and its groups so far.
        self._reports: dict[str, tuple[int, float, dict[str, str]]] = {}
        self._events: dict[str, dict[tuple[str, str], tuple[DeviceEvent, _Lines]]] = {}

    def add(self, position: int, message: str) -> None:
        for form in self._formats:
            match = compiled(form.pattern).match(message) if form.keyword in message else None
            if match:
                self.add_match(position, form, match)
                return

    def add_match(self, position: int, form: LogFormat, match: re.Match[str], stamp: str = "") -> None:
        groups = {name: text.strip() for name, text in match.groupdict().items() if text}
        if form.report:
            groups = self._join_report(position, form, groups, stamp)
        if form.kind and (groups or not form.report):
            self.add_lines(form, groups, match.string[match.start() :], [(position, stamp)])

    def add_lines(self, form: LogFormat, groups: Mapping[str, str], text: str, new: Sequence[Line]) -> None:
        """Messages with the same groups: the first one's text, and each one's position and what precedes it."""
        self.has_news |= not form.is_routine
        of_kind = self._events.setdefault(form.kind, {})
        key = groups.get("name") or groups.get("slot", ""), groups.get("detail", "")
        if key not in of_kind and len(of_kind) < _MAX_EVENTS:
            (first, stamp), text = new[0], " ".join(text.split())[:300]
            of_kind[key] = DeviceEvent(form.kind, *key, text, first, first, 0, stamp), _Lines(self._clock)
        if key in of_kind:
            (event, lines), count = of_kind[key], int(groups.get("count", 1))
            event.count += count * len(new)
            event.first, event.last = min(event.first, new[0][0]), max(event.last, new[-1][0])
            lines.add(new if count == 1 else [it for it in new[-_TIMES_KEPT:] for _ in range(count)[:_TIMES_KEPT]])

    def finish(self) -> list[DeviceEvent]:
        found = [it for of_kind in self._events.values() for it in of_kind.values()]
        for event, lines in found:
            event.times = lines.times()
        return sorted((event for event, _ in found), key=lambda event: event.first)

    def _join_report(self, position: int, form: LogFormat, groups: dict[str, str], stamp: str) -> dict[str, str]:
        """The report's groups with this line's, or none if the line belongs to no open report."""
        if form.role is not Role.OPENS and form.report not in self._reports:
            return {}
        now = self._clock(position, stamp)[0]
        began, at, earlier = (position, now, {}) if form.role is Role.OPENS else self._reports.pop(form.report)
        if position - began > self._report_lasts or abs(now - at) > _REPORT_SECONDS:
            return {}
        if form.role is not Role.CLOSES:
            self._reports[form.report] = began, at, {**earlier, **groups}
        return {**earlier, **groups}
