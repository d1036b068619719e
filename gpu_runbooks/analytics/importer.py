"""Reads past incidents from CSV or JSON Lines, and merges them with those stored. One bad row rejects the file."""

from __future__ import annotations

import csv
import functools
import io
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from operator import attrgetter
from typing import BinaryIO, TextIO

from ..errors import BadInput
from ..model.incident import PastIncident
from . import times

MAX_BYTES = 64 * 1024 * 1024
MAX_ROWS = 250_000
# A spreadsheet may save all of its 1,048,576 rows, even if they are empty.
MAX_LINES = 2_000_000
MAX_LINE_LENGTH = 1_000_000
_MAX_NAME = 300
_FAR_AHEAD = timedelta(days=366)
_TIMES = ("started_at", "resolved_at")
_REQUIRED, _OPTIONAL, _MAX_IGNORED = ("node", *_TIMES), ("fault", "rack"), 100
# What databases and data frames export for an empty cell.
_EMPTY_VALUES = {"", "-", "\\n", "n/a", "#n/a", "na", "nan", "nat", "none", "null"}
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_VALUES = attrgetter("node", "started_at", "resolved_at", "fault", "rack")
_TITLE_LINES = 50
_DELIMITERS = ",;\t|"
# Where a spreadsheet could start a formula. That includes after a semicolon or tab, since some locales split there.
_FORMULA_START = r"(?:^|(?<=[;\t\r\n])){0}(?=[ \xa0\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])|^{0}(?=\s)"
_UNESCAPED, _ESCAPED = re.compile(_FORMULA_START.format("")), re.compile(_FORMULA_START.format("'"))
# A row's first line number, and its cells by column name.
Row = tuple[int, dict[str, str]]
Identity = tuple[str, datetime, str]


def read(
    stream: BinaryIO, name: str, now: datetime | None = None, ignored: dict[str, None] | None = None
) -> list[PastIncident]:
    """Return the incidents in file order, and note the headings that it does not use in `ignored`.

    If `now` is given, reject a time over a year later as a typo.
    """
    data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise BadInput(f"{name} is larger than {MAX_BYTES // 1024**2} MiB")
    try:
        found = _read_rows(data, {} if ignored is None else ignored)
        order = times.order_of(cells.get(column, "") for _, cells in found for column in _TIMES)
        return [_record(line, cells, order, now) for line, cells in found]
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None


def _record(line: int, cells: dict[str, str], order: times.Order | None, now: datetime | None) -> PastIncident:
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
    return PastIncident(node, started_at, resolved_at, unescape_formula(cells.get("fault", "")) or None, rack)


def _name(cells: dict[str, str], column: str) -> str | None:
    name = unescape_formula(cells.get(column, ""))
    if len(name) > _MAX_NAME or not name.isprintable():
        raise BadInput(f"{column} {name[:40]!r} is not a name of at most {_MAX_NAME} characters on one line")
    return None if name.lower() in _EMPTY_VALUES else name


def _time(cells: dict[str, str], column: str, order: times.Order | None) -> datetime | None:
    text = cells.get(column, "")
    try:
        return None if text.lower() in _EMPTY_VALUES else times.parse_time(text, order)
    except ValueError as error:
        raise BadInput(f"{column} {text[:40]!r} {error}") from None


def _places(headings: Sequence[str], line: int, ignored: dict[str, None]) -> dict[str, int]:
    """Return each known column's position, and note the other headings in `ignored`."""
    places: dict[str, int] = {}
    for place, name in enumerate(map(_column_name, headings)):
        if name not in (*_REQUIRED, *_OPTIONAL):
            if name and len(ignored) < _MAX_IGNORED:
                ignored[_NOT_TEXT.sub("?", headings[place].strip()[:_MAX_NAME])] = None
        elif places.setdefault(name, place) != place:
            raise BadInput(f"line {line}: {name} is given twice")
    return places


def _read_rows(data: bytes, ignored: dict[str, None]) -> list[Row]:
    # Undecodable bytes are an error only in a column that is used.
    text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "surrogateescape")
    try:
        beginning = text.read(MAX_LINE_LENGTH)
        if not beginning.strip():
            raise BadInput("it is empty")
        text.seek(0)
        is_json, lines = re.match(r"\s*(\[\s*)?\{", beginning), _lines(text)
        rows = _json_rows(lines, ignored) if is_json else _csv_rows(lines, ignored)
        found = list(itertools.islice(rows, MAX_ROWS + 1))
    except UnicodeError as error:
        raise BadInput(f"it cannot be read as text: {error}") from None
    if len(found) > MAX_ROWS:
        raise BadInput(f"it has more than {MAX_ROWS:,} rows; split it")
    return found


def _lines(text: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(functools.partial(text.readline, MAX_LINE_LENGTH + 1), ""), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise BadInput(f"line {number}: it is longer than {MAX_LINE_LENGTH:,} characters")
        if number > MAX_LINES:
            raise BadInput(f"it has more than {MAX_LINES:,} lines; split it")
        yield line


def _json_rows(lines: Iterable[str], ignored: dict[str, None]) -> Iterator[Row]:
    decoder = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str, parse_float=str)
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            pairs = decoder.decode(line)
        except (ValueError, RecursionError):
            pairs = None
        if not isinstance(pairs, tuple):
            raise BadInput(
                f"line {number}: expected one whole JSON object on each line; `jq -c '.[]'` converts a JSON array"
            )
        places = _places([key for key, _ in pairs], number, ignored)
        cells = {name: pairs[place][1] for name, place in places.items() if pairs[place][1] is not None}
        if wrong := [name for name, cell in cells.items() if not isinstance(cell, str)]:
            raise BadInput(f"line {number}: {wrong[0]} must be text")
        yield number, {name: cell.strip() for name, cell in cells.items()}


def _csv_rows(lines: Iterator[str], ignored: dict[str, None]) -> Iterator[Row]:
    header_line, delimiter, headings = _header(lines)
    places = _places(headings, header_line, ignored)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = header_line + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells[len(headings) :])):
                raise BadInput(f"line {number}: more cells than headings; quote the text that holds {delimiter!r}")
            # Concatenated files repeat the header.
            if any(map(str.strip, cells)) and cells != headings:
                yield number, {name: cells[place].strip() for name, place in places.items() if place < len(cells)}
            number = header_line + reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"line {number}: {error}; check its quotes") from None


def _header(lines: Iterator[str]) -> tuple[int, str, list[str]]:
    """Find the first line with the required columns. Return its number, delimiter and headings."""
    missing = list(_REQUIRED)
    for number, line in enumerate(itertools.islice(lines, _TITLE_LINES), 1):
        for delimiter in _DELIMITERS:
            headings = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
            names = set(map(_column_name, headings))
            missing = min(missing, [name for name in _REQUIRED if name not in names], key=len)
            if not missing:
                return number, delimiter, headings
    raise BadInput(f"expected CSV or JSON Lines with the columns {', '.join(_REQUIRED)}; found no {', '.join(missing)}")


@functools.lru_cache(maxsize=256)
def _column_name(heading: str) -> str:
    return "_".join(heading.lower().replace("-", " ").split())


def escape_formula(cell: str) -> str:
    """Escape a CSV cell so that no spreadsheet runs it as a formula, and blank out control characters."""
    return _UNESCAPED.sub("'", printable(cell))


def unescape_formula(cell: str) -> str:
    return _ESCAPED.sub("", cell).strip() if "'" in cell else cell


def printable(cell: str) -> str:
    return cell if cell.isprintable() else "".join(it if it.isprintable() or it in "\t\n" else " " for it in cell)


@dataclass
class Merged:
    new: list[PastIncident] = field(default_factory=list)
    # Stored incidents, by ID, that the file resolves or corrects.
    changed: dict[int, PastIncident] = field(default_factory=dict)
    removed: list[int] = field(default_factory=list)


def merge(stored: Mapping[int, PastIncident], read: Iterable[PastIncident]) -> Merged:
    """Work out which of a file's incidents are new, and which update stored ones.

    Node, start and fault identify an incident. Different end times mean different incidents only within one file.
    """
    known: dict[Identity, dict[datetime | None, int]] = defaultdict(dict)
    for number, record in stored.items():
        known[_identity(record)][_second(record.resolved_at)] = number
    given: dict[Identity, dict[datetime | None, PastIncident]] = defaultdict(dict)
    for record in read:
        given[_identity(record)].setdefault(_second(record.resolved_at), record)
    merged = Merged()
    for identity, by_end in given.items():
        # A row that shows the incident as still open adds nothing if the incident is known from another row.
        if len(by_end) > 1 or known[identity]:
            by_end.pop(None, None)
        unmatched = [number for end, number in known[identity].items() if end not in by_end]
        for record in (it for end, it in by_end.items() if end not in known[identity]):
            if unmatched:
                number = unmatched.pop()
                merged.changed[number] = replace(record, rack=record.rack or stored[number].rack)
            else:
                merged.new.append(record)
    return merged


def replacing(stored: Mapping[int, PastIncident], read: Iterable[PastIncident]) -> Merged:
    """Work out what makes the stored incidents equal to the file's."""
    wanted, numbers = merge({}, read).new, {_VALUES(it): number for number, it in stored.items()}
    kept = {numbers.get(_VALUES(it)) for it in wanted}
    return Merged([it for it in wanted if _VALUES(it) not in numbers], {}, [it for it in stored if it not in kept])


def count_missing(stored: Iterable[PastIncident], read: Sequence[PastIncident]) -> int:
    """Count the stored incidents that began within the file's period, and are not in it."""
    known, starts = set(map(_identity, read)), [it.started_at for it in read]
    first, last = min(starts), max(starts)
    return sum(first <= it.started_at <= last and _identity(it) not in known for it in stored)


def fault_key(fault: str) -> str:
    return " ".join(printable(fault).casefold().split())


def _identity(record: PastIncident) -> Identity:
    return record.node.lower(), record.started_at.replace(microsecond=0), fault_key(record.fault or "")


def _second(moment: datetime | None) -> datetime | None:
    """Truncate to whole seconds, as a spreadsheet does."""
    return moment and moment.replace(microsecond=0)
