"""Spares the database and the repairs from figures that take seconds to work out."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

Value = TypeVar("Value")

_SLOW_SECONDS, _KEPT_SECONDS = 1, 300


@dataclass
class Memo:
    """Works on one thing at a time. What was quick is worked out afresh each time."""

    clock: Callable[[], float] = time.monotonic
    _kept: dict[str, tuple[float, Any]] = field(default_factory=dict)
    _turn: threading.Lock = field(default_factory=threading.Lock)

    def get(self, name: str, work_out: Callable[[], Value]) -> Value:
        with self._turn:
            began = self.clock()
            self._kept = {known: it for known, it in self._kept.items() if it[0] > began}
            value: Value = self._kept[name][1] if name in self._kept else work_out()
            if self.clock() - began > _SLOW_SECONDS:
                self._kept[name] = self.clock() + _KEPT_SECONDS, value
            return value
