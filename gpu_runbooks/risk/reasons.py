"""A node's past, in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from .failures import Failure, back_since
from .lemons import DAYS

_FAULT_LENGTH = 80


def of(failures: Sequence[Failure]) -> Iterator[str]:
    if not failures:
        yield "no failure on record"
        return
    latest, back = failures[-1], back_since(failures)
    fault = f" ({_short(latest.fault)})" if latest.fault else ""
    since = "is still down" if back is None else f"returned {_ago(back)}"
    yield f"failed {_ago(latest.start)}{fault} and {since}"
    if len(failures) > 1:
        recent = [it for it in failures if it.start >= -DAYS]
        yield f"{len(failures)} failures on record, {len(recent)} in the last {DAYS} days"
        for text, times in Counter(it.fault for it in recent if it.fault).most_common(1):
            if times > 1:
                yield f"the same fault {times} times in those days ({_short(text)})"


def _ago(time: float) -> str:
    if time > -2 / 24:
        return f"{abs(time) * 1440:.0f} min ago"
    return f"{-time * 24:.0f} h ago" if time > -2 else f"{-time:.0f} days ago"


def _short(fault: str) -> str:
    line = " ".join(fault.split())
    return line if len(line) <= _FAULT_LENGTH else f"{line[: _FAULT_LENGTH - 3]}..."
