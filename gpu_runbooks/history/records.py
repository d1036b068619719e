"""Past incidents, from CSV or JSON Lines. One bad row refuses the whole file."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import BinaryIO

from ..errors import BadInput
from . import rows, times
from .formulas import unguarded

MAX_BYTES = 64 * 1024 * 1024
_MAX_NAME = 300
_FAR_AHEAD = timedelta(days=366)
_TIMES = ("started_at", "resolved_at")
# What databases and data frames export for an empty cell.
_NOTHING = {"", "-", "\\n", "n/a", "#n/a", "na", "nan", "nat", "none", "null"}
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Record:
    node: str
    started_at: datetime
    # None while it is open.
    resolved_at: datetime | None = None
    fault: str | None = None
    rack: str | None = None


def read(stream: BinaryIO, name: str, now: datetime | None = None) -> list[Record]:
    """In the file's order. Given `now`, a time far beyond it is taken for a slip of the pen."""
    data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise BadInput(f"{name} is larger than {MAX_BYTES // 1024**2} MiB")
    try:
        found = rows.read(data, required=("node", *_TIMES), optional=("fault", "rack"))
        order = times.order_of(cells.get(column, "") for _, cells in found for column in _TIMES)
        return [_record(line, cells, order, now) for line, cells in found]
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None


def _record(line: int, cells: dict[str, str], order: times.Order | None, now: datetime | None) -> Record:
    try:
        if garbled := [column for column, cell in cells.items() if _NOT_TEXT.search(cell)]:
            raise BadInput(f"{garbled[0]} is not UTF-8 text; save the file as CSV UTF-8")
        node, rack = _name(cells, "node"), _name(cells, "rack")
        started_at, resolved_at = _time(cells, "started_at", order), _time(cells, "resolved_at", order)
        if not node or not started_at:
            raise BadInput(f"{'started_at' if node else 'node'} is empty")
        if resolved_at and resolved_at < started_at:
            raise BadInput(f"resolved_at {resolved_at:%F %T} is before started_at {started_at:%F %T}")
        if now and (last := resolved_at or started_at) - now > _FAR_AHEAD:
            raise BadInput(f"{last:%F} is more than a year from now; correct it")
    except BadInput as error:
        raise BadInput(f"line {line}: {error}") from None
    return Record(node, started_at, resolved_at, unguarded(cells.get("fault", "")) or None, rack)


def _name(cells: dict[str, str], column: str) -> str | None:
    name = unguarded(cells.get(column, ""))
    if len(name) > _MAX_NAME or not name.isprintable():
        raise BadInput(f"{column} {name[:40]!r} is not a name of at most {_MAX_NAME} characters on one line")
    return None if name.lower() in _NOTHING else name


def _time(cells: dict[str, str], column: str, order: times.Order | None) -> datetime | None:
    text = cells.get(column, "")
    try:
        return None if text.lower() in _NOTHING else times.moment(text, order)
    except ValueError as error:
        raise BadInput(f"{column} {text[:40]!r} {error}") from None
