"""The import command."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ..history import records
from ..history.merging import merge
from ..reporting.own import start_of
from ..settings import load
from ..store.database import Store
from .terminal import Terminal, login_name, read_input, text


def import_file(terminal: Terminal, file: str) -> None:
    settings = load(terminal.config)
    store = Store.for_reading(settings)
    past = read_input(file, "the history", partial(records.read, now=store.clock()))
    foreign = _not_the_runners(past, store)
    with Store.of(settings).writing() as books:
        merged = merge(books.imported.all(), foreign)
        books.imported.store(merged.new, merged.changed)
        added, updated = len(merged.new), len(merged.changed)
        known = len(past) - added - updated
        said = f"{len(past)} rows: {added} added, {updated} updated, {known} known already."
        if added or updated:
            books.audit.record("imported", said, actor=login_name())
    terminal.answer({"rows": len(past), "added": added, "updated": updated, "known": known}, text(said))


def _not_the_runners(past: Sequence[records.Record], store: Store) -> list[records.Record]:
    """The report's export has them. A copy would stay open for ever, or make a failure of a mitigation."""
    if not past:
        return []
    with store.reading() as books:
        outlines = books.past.outlines(min(it.started_at for it in past))
    own = {(it.node.lower(), int(start_of(it))) for it in outlines}
    return [it for it in past if (it.node.lower(), int(it.started_at.timestamp())) not in own]
