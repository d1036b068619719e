"""The apostrophe that keeps a cell from being a spreadsheet's formula: the report puts it in, `import` takes it out."""

from __future__ import annotations

import re

# Where semicolons or tabs divide cells, quotes do not hold a comma-separated cell together.
_PLACES = r"(?:^|(?<=[;\t\r\n])){0}(?=[ \xa0\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])|^{0}(?=\s)"
_UNGUARDED, _GUARDED = re.compile(_PLACES.format("")), re.compile(_PLACES.format("'"))


def guarded(cell: str) -> str:
    """Control characters go too, since the sheet may be printed to a terminal."""
    return _UNGUARDED.sub("'", printable(cell))


def unguarded(cell: str) -> str:
    return _GUARDED.sub("", cell).strip() if "'" in cell else cell


def printable(cell: str) -> str:
    return cell if cell.isprintable() else "".join(it if it.isprintable() or it in "\t\n" else " " for it in cell)
