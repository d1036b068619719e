"""Each GPU's readings before and after a repair, side by side."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ansible_collections.gpu.runbooks.plugins.module_utils.evidence.gpu import Gpu
from ansible_collections.gpu.runbooks.plugins.module_utils.evidence.snapshot import Snapshot

from ..engine.incident import Attempt, Incident
from ..store.books import Books

# A drain of days leaves hundreds of attempts, and only those at either end are read.
_ATTEMPTS_READ = 6


def _condition(gpu: Gpu) -> str:
    troubles = {
        "lost": gpu.lost,
        "needs recovery": gpu.needs_reset or gpu.recovery_action,
        "remap failed": gpu.remap_failed,
        "repair pending": gpu.remap_pending or gpu.retirement_pending or gpu.repair_pending,
        "partly unread": gpu.unread and not gpu.lost,
    }
    return ", ".join(word for word, is_so in troubles.items() if is_so) or "answers"


MEASURES: dict[str, Callable[[Gpu], object]] = {
    "Condition": _condition,
    "°C": lambda gpu: gpu.temperature,
    "Busy %": lambda gpu: gpu.utilisation,
    "MHz": lambda gpu: gpu.sm_clock,
    "Limit W": lambda gpu: gpu.power_limit_mw and gpu.power_limit_mw // 1000,
    "ECC corrected": lambda gpu: gpu.ecc_corrected,
    "Uncorrected": lambda gpu: gpu.ecc_uncorrected,
    "PCIe lanes": lambda gpu: gpu.pcie_width,
    "NVLinks": lambda gpu: None if gpu.nvlinks is None else len(gpu.nvlinks),
}


@dataclass(frozen=True)
class Row:
    pci: str
    board: str | None
    is_suspect: bool
    # For each measure: one value, or the two if they differ.
    cells: list[list[str]]


@dataclass(frozen=True)
class Readings:
    before: Snapshot | None
    after: Snapshot | None
    rows: list[Row]

    @property
    def model(self) -> str | None:
        gpus = (gpu for snapshot in (self.before, self.after) if snapshot for gpu in snapshot.gpus)
        return next((gpu.name for gpu in gpus if gpu.name), None)

    @classmethod
    def of(cls, books: Books, incident: Incident) -> Readings:
        attempts = incident.attempts
        acted = next((number for number, it in enumerate(attempts) if _has_acted(it)), len(attempts))
        earliest = attempts[: min(acted + 1, _ATTEMPTS_READ)]
        before = _first(books.attempts.snapshots(it)[0] for it in earliest)
        after = _first(_newest_first(books, attempts[acted:]))
        suspects = {it.pci: it.identity for attempt in attempts for it in attempt.run.suspects}
        seen = [{gpu.pci: gpu for gpu in snapshot.gpus} for snapshot in (before, after) if snapshot]
        places = sorted({*suspects, *(pci for gpus in seen for pci in gpus)}) if seen else []
        return cls(before, after, [_row(pci, [gpus.get(pci) for gpus in seen], suspects) for pci in places])


def _has_acted(attempt: Attempt) -> bool:
    steps = () if attempt.grant.is_dry else attempt.run.steps
    return attempt.run.resumes or attempt.run.acted or any(step.phase in ("act", "validate") for step in steps)


def _newest_first(books: Books, since_the_act: list[Attempt]) -> Iterable[Snapshot | None]:
    for attempt in reversed(since_the_act[-_ATTEMPTS_READ:]):
        at_its_start, at_its_end = books.attempts.snapshots(attempt)
        yield at_its_end
        if attempt is not since_the_act[0]:
            yield at_its_start


def _first(snapshots: Iterable[Snapshot | None]) -> Snapshot | None:
    return next(filter(None, snapshots), None)


def _row(pci: str, states: list[Gpu | None], suspects: dict[str, str]) -> Row:
    def shown(name: str, gpu: Gpu | None) -> str:
        value = MEASURES[name](gpu) if gpu else "missing" if name == "Condition" else None
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)

    board = suspects.get(pci) or next((gpu.serial for gpu in states if gpu and gpu.serial), None)
    cells = [list(dict.fromkeys(shown(name, gpu) for gpu in states)) for name in MEASURES]
    return Row(pci, board, pci in suspects, cells)
