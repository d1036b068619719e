"""The report command: on the terminal, or as HTML and CSV files."""

from __future__ import annotations

import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from .. import documents
from ..analytics.report import layout, render
from ..analytics.report.sources import StoredIncidents
from ..analytics.report.summary import Summary, summarise
from ..analytics.times import Window
from ..engine.reported_runs import store_with_reports
from ..errors import BadInput
from ..settings import Settings, load
from ..settings.sections import Report
from .analytics import inventory_if_any
from .terminal import Terminal, table, text

_ROWS_SHOWN = 10
_FORMATS: dict[str, Callable[[Summary], str]] = {
    "--html": lambda summary: render.as_html(summary.document),
    "--csv": render.incidents_csv,
    "--summary-csv": render.figures_csv,
}


def report(
    terminal: Terminal,
    since: str | None,
    until: str | None,
    quarter: str | None,
    files: Mapping[str, str | None],
    options: Mapping[str, Any],
) -> None:
    wanted = _destinations(files, terminal.as_json)
    settings = _with_overrides(load(terminal.config), options)
    store = store_with_reports(settings)
    if quarter and (since or until):
        raise BadInput("give --quarter, or --since and --until; not both")
    window = Window.of_quarter(quarter, store.clock()) if quarter else Window.parse(since, until, store.clock())
    inventory = inventory_if_any(terminal, settings)
    with store.reading() as tx:
        stored = StoredIncidents.read(tx, window)
    summary = summarise(stored, settings, inventory)
    _write_atomically(
        {option: (Path(file), _content(option, summary)) for option, file in wanted.items() if file != "-"}
    )
    for warning in summary.document["warnings"]:
        terminal.warn(warning, "warning")
    if piped := next((option for option, file in wanted.items() if file == "-"), None):
        sys.stdout.buffer.write(_FORMATS[piped](summary).encode())
    else:
        written = [text(f"Wrote {file}", "dim") for file in wanted.values()]
        terminal.emit(summary.document, *_terminal_report(summary.document), *written)


def _destinations(files: Mapping[str, str | None], as_json: bool) -> dict[str, str]:
    wanted = {option: file for option, file in files.items() if file is not None}
    taken: dict[object, str] = {"-": "--json"} if as_json else {}
    for option, file in wanted.items():
        if (other := taken.setdefault(file if file == "-" else Path(file).absolute(), option)) != option:
            raise BadInput(f"{other} and {option} cannot both write to {'standard output' if file == '-' else file}")
    return wanted


def _with_overrides(settings: Settings, options: Mapping[str, Any]) -> Settings:
    given = {name: options[name] for name in Report.model_fields if options.get(name) is not None}
    for name, value in given.items():
        try:
            documents.validate(Report, {name: value})
        except BadInput as error:
            raise BadInput(f"--{name.replace('_', '-')}{str(error).removeprefix(name)}") from None
    return settings.model_copy(update={"report": Report.model_validate(settings.report.model_dump() | given)})


def _content(option: str, summary: Summary) -> bytes:
    content = _FORMATS[option](summary)
    # Excel reads a CSV file as UTF-8 only if it begins with a byte order mark.
    return content.encode("utf-8" if option == "--html" or content.isascii() else "utf-8-sig")


def _terminal_report(document: layout.Document) -> Iterator[RenderableType]:
    if layout.is_empty(document):
        yield text("No incidents in this window. Import past ones with `gpu-runbooks import FILE`.")
        return
    yield text(layout.period(document), "bold")
    yield _facts(layout.headline(document))
    for title, facts in layout.sections(document).items():
        yield text(f"\n{title}", "bold")
        yield _facts(facts)
    for it in layout.tables(document, _ROWS_SHOWN).values():
        yield text(f"\n{it.title}", "bold")
        grid = table(it.headings, it.rows)
        for column in grid.columns[1:] if it.bars else ():
            column.justify, column.no_wrap = "right", True
        yield grid
        if note := f"And {it.left_out:,} more. {it.note}" if it.left_out else it.note:
            yield text(note.strip(), "dim")
    if notes := layout.missing_tables(document):
        yield text("\n".join(["", *notes]), "dim")


def _facts(facts: Sequence[layout.Fact]) -> RenderableType:
    grid = table(("",) * 3, ((it.label, text(it.value, "bold"), text(it.note, "dim")) for it in facts))
    grid.columns[0].no_wrap = grid.columns[1].no_wrap = True
    return grid


def _write_atomically(files: Mapping[str, tuple[Path, bytes]]) -> None:
    """Write the files, which are keyed by option name. No file is replaced until all are written."""
    drafts: dict[str, tuple[Path, Path]] = {}
    try:
        for option, (file, content) in files.items():
            with _write_errors_as_bad_input(option, file):
                # A pipe or a device must not be replaced by a file.
                if file.exists() and not file.is_file():
                    file.write_bytes(content)
                    continue
                target = Path(os.path.realpath(file))
                drafts[option] = target.with_name(f".report-{secrets.token_hex(8)}"), target
                _write_draft(*drafts[option], content)
        for option, (draft, target) in drafts.items():
            with _write_errors_as_bad_input(option, target):
                draft.replace(target)
    finally:
        for draft, _ in drafts.values():
            with suppress(OSError):
                draft.unlink()


def _write_draft(draft: Path, target: Path, content: bytes) -> None:
    with draft.open("xb") as stream:
        if target.exists():
            shutil.copymode(target, draft)
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


@contextmanager
def _write_errors_as_bad_input(option: str, file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"{option}: {str(file)[:200]} cannot be written: {error.strerror}") from None
