"""Stores a file of past incidents, or takes the last one back, for the command and the console."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

from ..errors import BadInput, StateConflict
from ..model.incident import PastIncident
from ..store.audit import Entry
from ..store.database import Store, Transaction
from . import importer
from .report import layout
from .report.sources import start_of

_COLUMNS_SHOWN = 20


@dataclass(frozen=True)
class Sheet:
    incidents: list[PastIncident]
    ignored_columns: list[str]

    @classmethod
    def read(cls, store: Store, stream: BinaryIO, name: str) -> Sheet:
        ignored: dict[str, None] = {}
        return cls(importer.read(stream, name, store.clock(), ignored), list(ignored))


@dataclass(frozen=True)
class Result:
    counts: dict[str, int]
    message: str


def add(store: Store, sheet: Sheet, actor: str, *, replaces: bool) -> Result:
    rows, external = len(sheet.incidents), _without_runner_incidents(sheet.incidents, store)
    with store.writing() as tx:
        stored = tx.imported.all()
        merged = importer.replacing(stored, external) if replaces else importer.merge(stored, external)
        tx.imported.store(merged.new, merged.changed, merged.removed)
        counts = {"added": len(merged.new), "updated": len(merged.changed), "removed": len(merged.removed)}
        known = rows - counts["added"] - counts["updated"]
        message = f"{rows} rows: {counts['added']} added, {counts['updated']} updated, {known} known already."
        message += f" {counts['removed']} earlier incidents were removed." * replaces
        if any(counts.values()):
            tx.audit.record("imported", message, actor=actor)
    if sheet.ignored_columns:
        message += f"\nIgnored columns: {', '.join(map(layout.name, sheet.ignored_columns[:_COLUMNS_SHOWN]))}."
    if merged.new and not replaces and (missing := importer.count_missing(stored.values(), external)):
        advice = "If it corrects an earlier file, import it again to replace that one (--replace)."
        message += f"\n{missing} stored incidents of the same period are not in this file. {advice}"
    return Result({"rows": rows, **counts, "known": known}, message)


def undo(store: Store, actor: str, seen: int | None = None) -> Result:
    """`seen` is the id of the `last_change` that the person saw, so that a second tap takes back no second import."""
    with store.writing() as tx:
        if seen is not None and seen != getattr(last_change(tx), "id", None):
            raise StateConflict("the imported incidents have changed since you looked, so nothing more was undone")
        removed, restored = tx.imported.undo()
        if not (removed or restored):
            raise BadInput("there is no import to undo; one by an earlier release can only be replaced")
        message = f"The last import is undone: {removed} incidents removed, {restored} restored."
        tx.audit.record("import_undone", message, actor=actor)
    return Result({"removed": removed, "restored": restored}, message)


def last_change(tx: Transaction) -> Entry | None:
    return tx.audit.last_of(("imported", "import_undone"))


def _without_runner_incidents(past: Sequence[PastIncident], store: Store) -> list[PastIncident]:
    """Drop rows that copy the runner's own incidents, as `report --csv` exports them.

    An imported copy would stay open for ever, or count a mitigation as a failure.
    """
    if not past:
        return []
    with store.reading() as tx:
        outlines = tx.history.outlines(min(it.started_at for it in past))
    own = {(it.node.lower(), int(start_of(it))) for it in outlines}
    return [it for it in past if (it.node.lower(), int(it.started_at.timestamp())) not in own]
