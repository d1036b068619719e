"""Input and output shared by all commands: text for a terminal, or one JSON document with --json."""

from __future__ import annotations

import getpass
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Annotated, BinaryIO, TypeVar

import typer
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Stop

from ..errors import BadInput

Content = TypeVar("Content")
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document; progress goes to standard error.")]
Latest = Annotated[int | None, typer.Option(min=1, max=10**9, help="Show only the latest N.")]


class Exit(IntEnum):
    OK = 0
    NEEDS_ATTENTION = 1
    BAD_INPUT = 2
    WAITING = 3
    INTERRUPTED = 130


class Terminal:
    def __init__(self, as_json: bool, config: Path | None) -> None:
        self.as_json = as_json
        self.config = config
        # Node names and log lines may have characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        self.errors = Console(stderr=True, highlight=False)
        self.console = self.errors if as_json else Console(highlight=False)

    def emit(self, document: Mapping[str, object], *renderables: RenderableType) -> None:
        """Print the document with --json, and otherwise the renderables."""
        if self.as_json:
            print(json.dumps(document, indent=2, default=str))
        else:
            for part in renderables:
                self.console.print(part)

    def warn(self, message: str, label: str = "error") -> None:
        self.errors.print(
            text(f"{label}: ", "bold red" if label == "error" else "yellow") + text(message), soft_wrap=True
        )

    def emit_error(self, message: str) -> None:
        self.warn(message)
        self.emit({"error": message})


def text(value: object, style: str = "") -> Text:
    """Return the value as plain text, so that untrusted input cannot inject markup or terminal escape codes."""
    return Text("".join(char if char.isprintable() or char == "\n" else " " for char in str(value)), style)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], tight: bool = False) -> Table:
    """Build a borderless table. The header row is left out if all headings are empty."""
    grid = Table(box=None, show_header=any(headings), pad_edge=False, collapse_padding=tight)
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else text("-" if cell is None else cell) for cell in row))
    return grid


def indented(part: RenderableType) -> RenderableType:
    return Padding(part, (0, 0, 0, 2), expand=False)


def labelled(heading: Text, lines: Mapping[str, Sequence[str]]) -> RenderableType:
    """The heading, and under it each label that has lines."""
    rows = [(text(label, "bold"), "\n".join(its)) for label, its in lines.items() if any(its)]
    return Group(Text(), heading, indented(table(("", ""), rows)))


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def login_name() -> str:
    """Return the user's name for the audit trail. Under sudo, that is the user who ran sudo."""
    return os.environ.get("SUDO_USER") or getpass.getuser()


def more(items: Sequence[object], shown: int) -> list[Text]:
    """Return an "and N more" line if some items are not shown."""
    return [text(f"and {len(items) - shown} more; --json has them all", "dim")] if len(items) > shown else []


def read_input(file: str, name: str, read: Callable[[BinaryIO, str], Content]) -> Content:
    """Parse the file with `read`, or standard input if the file is `-`. `name` describes it in error messages."""
    try:
        with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
            return read(stream, name)
    except OSError as error:
        raise BadInput(f"{name} file {file[:200]} cannot be read: {error.strerror}") from None


@contextmanager
def terminal_of(context: typer.Context, as_json: bool) -> Iterator[Terminal]:
    """Yield the command's terminal, and turn bad input into an error message and exit status 2."""
    options = context.find_root().params
    terminal = Terminal(as_json or options["as_json"], options["config"] and Path(options["config"]))
    try:
        yield terminal
    except (BadInput, Stop) as error:
        terminal.emit_error(str(error))
        raise typer.Exit(Exit.BAD_INPUT) from None


def hostlist(nodes: Sequence[str]) -> str:
    """The names as Slurm writes them, such as gpu[01-04,07]."""
    numbers: dict[tuple[str, str], list[str]] = defaultdict(list)
    others = []
    for node in nodes:
        if match := re.fullmatch(r"([^.]*?)(\d+)(\.\D.*)?", node, re.ASCII):
            numbers[match[1], match[3] or ""].append(match[2])
        else:
            others.append(node)
    return ",".join([*(prefix + _ranges(its) + domain for (prefix, domain), its in numbers.items()), *others])


def _ranges(numbers: list[str]) -> str:
    if len(numbers) == 1:
        return numbers[0]
    runs: list[list[str]] = []
    for number in sorted(numbers, key=int):
        # A range pads every number to the width of its first.
        if runs and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1].append(number)
        else:
            runs.append([number])
    return f"[{','.join(f'{it[0]}-{it[-1]}' if it[1:] else it[0] for it in runs)}]"
