"""The import command."""

from __future__ import annotations

from ..history import records
from ..history.merging import merge
from ..settings import load
from ..store.database import Store
from .terminal import Terminal, login_name, read_input, text


def import_file(terminal: Terminal, file: str) -> None:
    settings, past = load(terminal.config), read_input(file, "the history", records.read)
    with Store.of(settings).writing() as books:
        merged = merge(books.imported.all(), past)
        books.imported.store(merged.new, merged.changed)
        added, updated = len(merged.new), len(merged.changed)
        known = len(past) - added - updated
        said = f"{len(past)} rows: {added} added, {updated} updated, {known} known already."
        if added or updated:
            books.audit.record("imported", said, actor=login_name())
    terminal.answer({"rows": len(past), "added": added, "updated": updated, "known": known}, text(said))
