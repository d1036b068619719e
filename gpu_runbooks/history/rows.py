"""Finds the rows of a CSV or JSON Lines file, as spreadsheets and scripts save them."""

from __future__ import annotations

import csv
import functools
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from ..errors import BadInput

# The line that it starts on, and its cells by column.
Row = tuple[int, dict[str, str]]

MAX_ROWS = 250_000
# A spreadsheet may save all of its 1,048,576 rows, empty as they are.
MAX_LINES = 2_000_000
MAX_LINE_LENGTH = 1_000_000
_TITLE_LINES = 50
_DELIMITERS = ",;\t|"


def read(data: bytes, required: Sequence[str], optional: Sequence[str]) -> list[Row]:
    """Other columns are left out, whatever they hold."""
    # Bytes that are not text matter only in a column that is read.
    text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "surrogateescape")
    try:
        beginning = text.read(MAX_LINE_LENGTH)
        if not beginning.strip():
            raise BadInput("it is empty")
        text.seek(0)
        is_json, lines = re.match(r"\s*(\[\s*)?\{", beginning), _lines(text)
        rows = _json_rows(lines, {*required, *optional}) if is_json else _csv_rows(lines, required, optional)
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


def _json_rows(lines: Iterable[str], columns: set[str]) -> Iterator[Row]:
    decoder = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str, parse_float=str)
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            pairs = decoder.decode(line)
        except (ValueError, RecursionError):
            pairs = None
        if not isinstance(pairs, tuple):
            raise BadInput(f"line {number}: expected one whole JSON object on each line; `jq -c '.[]'` makes a list so")
        places = _places([key for key, _ in pairs], columns, number)
        cells = {name: pairs[place][1] for name, place in places.items() if pairs[place][1] is not None}
        if wrong := [name for name, cell in cells.items() if not isinstance(cell, str)]:
            raise BadInput(f"line {number}: {wrong[0]} must be text")
        yield number, {name: cell.strip() for name, cell in cells.items()}


def _csv_rows(lines: Iterator[str], required: Sequence[str], optional: Sequence[str]) -> Iterator[Row]:
    header_line, delimiter, headings = _header(lines, required)
    places = _places(headings, {*required, *optional}, header_line)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = header_line + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells[len(headings) :])):
                raise BadInput(f"line {number}: more cells than headings; quote the text that holds {delimiter!r}")
            # Files that were joined end to end repeat the header.
            if any(map(str.strip, cells)) and cells != headings:
                yield number, {name: cells[place].strip() for name, place in places.items() if place < len(cells)}
            number = header_line + reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"line {number}: {error}; check its quotes") from None


def _header(lines: Iterator[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first line that has the required columns, with whichever delimiter."""
    missing = list(required)
    for number, line in enumerate(itertools.islice(lines, _TITLE_LINES), 1):
        for delimiter in _DELIMITERS:
            headings = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
            names = set(map(_name, headings))
            missing = min(missing, [name for name in required if name not in names], key=len)
            if not missing:
                return number, delimiter, headings
    raise BadInput(f"expected CSV or JSON Lines with the columns {', '.join(required)}; found no {', '.join(missing)}")


def _places(headings: Sequence[str], columns: set[str], line: int) -> dict[str, int]:
    places: dict[str, int] = {}
    for place, name in enumerate(map(_name, headings)):
        if name in columns and places.setdefault(name, place) != place:
            raise BadInput(f"line {line}: {name} is given twice")
    return places


@functools.lru_cache(maxsize=256)
def _name(heading: str) -> str:
    return "_".join(heading.lower().replace("-", " ").split())
