"""Folds the kernel messages that components have formats for into events."""

from __future__ import annotations

import functools
import re
from collections import deque
from typing import Callable, Optional, Sequence, Tuple

from ..model.log_format import LogFormat, Role
from ..model.snapshot import DeviceEvent

# From a line's position and the text before its message: its time in seconds, and the node's uptime if that is known.
Clock = Callable[[int, str], Tuple[float, Optional[float]]]
# Links go up and down, and make errors, while a node starts.
_BOOT_SECONDS = 300
_TIMES_KEPT = 200
# Of each kind. More add nothing to a verdict.
_MAX_EVENTS = 256
compiled = functools.lru_cache(maxsize=None)(re.compile)


class DeviceLog:
    def __init__(self, formats: Sequence[LogFormat], report_lasts: int) -> None:
        """The lines of one report have positions at most `report_lasts` after its first."""
        self._formats, self._report_lasts = formats, report_lasts
        self._reports: dict[str, tuple[int, dict[str, str]]] = {}
        self._events: dict[str, dict[tuple[str, str], tuple[DeviceEvent, deque[tuple[int, str]]]]] = {}

    def add(self, position: int, message: str) -> None:
        for form in self._formats:
            match = compiled(form.pattern).match(message) if form.keyword in message else None
            if match:
                self.add_match(position, form, match)
                return

    def add_match(self, position: int, form: LogFormat, match: re.Match[str], stamp: str = "") -> None:
        groups = {name: text.strip() for name, text in match.groupdict().items() if text}
        if form.report:
            began, earlier = (position, {}) if form.role is Role.OPENS else self._reports.get(form.report, (-1, {}))
            if began < 0 or position - began > self._report_lasts:
                return
            groups = {**earlier, **groups}
            self._reports[form.report] = (-1 if form.role is Role.CLOSES else began, groups)
        if not form.kind:
            return
        of_kind = self._events.setdefault(form.kind, {})
        key = groups.get("name") or groups.get("slot", ""), groups.get("detail", "")
        if key not in of_kind and len(of_kind) < _MAX_EVENTS:
            text = " ".join(match.string[match.start() :].split())[:300]
            of_kind[key] = DeviceEvent(form.kind, *key, text, position, position, 0, stamp), deque(maxlen=_TIMES_KEPT)
        if key in of_kind:
            (event, lines), count = of_kind[key], int(groups.get("count", 1))
            event.count, event.last = event.count + count, max(event.last, position)
            lines.extend([(position, stamp)] * min(count, _TIMES_KEPT))

    def finish(self, clock: Clock) -> list[DeviceEvent]:
        found = [it for of_kind in self._events.values() for it in of_kind.values()]
        for event, lines in found:
            moments = (clock(*line) for line in lines)
            event.times = [round(at, 3) for at, uptime in moments if uptime is None or uptime > _BOOT_SECONDS]
        return sorted((event for event, _ in found), key=lambda event: event.first)
