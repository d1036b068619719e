"""Takes a node's cases from one stage to the next. Each step says whether it changed anything, or would have."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...module_utils.base.outcome import Reason, Stop
from ...module_utils.evidence.snapshot import Snapshot
from ...module_utils.repair.run import Run
from ..filing.filers import Filer, filer
from ..filing.ticket import FilingError, Ticket
from . import building, cases
from .artifacts import ARTIFACT
from .cases import Cabinet, Case, Stage


@dataclass
class Desk:
    cabinet: Cabinet
    run: Run
    node: str
    filing: Mapping[str, Any]
    check_mode: bool
    awx_job: str = ""

    def to_build(self, has_field_diagnostic: bool) -> list[Case]:
        """A field diagnostic that comes later is added to the archive."""
        found = self._cases()
        return [case for case in found if self._lacks_archive(case) or has_field_diagnostic > case.has_field_diagnostic]

    def build(self, material: building.Material, template: Path) -> bool:
        due = self.to_build(material.field_diagnostic is not None)
        for case in due:
            if case.stage is Stage.FILED and self._lacks_archive(case):
                case.reference = self._place_of(case)
            building.build(case, self.cabinet, material, template)
            self.run.note("act", f"built the case of board {case.id} in {self._place_of(case)}")
        material.bundle.unlink()
        return bool(due)

    def file(self) -> bool:
        due = [case for case in self._cases() if case.stage is Stage.BUILT]
        for case in self._cases():
            if case.stage is Stage.FILED:
                self.run.note("act", f"the case of board {case.id} was filed already: {case.reference}")
            elif self.check_mode:
                self.run.note("act", f"would build and file the case of board {case.id}")
            else:
                self._file(case)
        return bool(due)

    def close(self, snapshot: Snapshot) -> bool:
        due = [case for case in self.cabinet.all() if case.node == self.node and case.stage is not Stage.CLOSED]
        for case in due:
            gpu = snapshot.gpu(case.board.pci)
            is_new = gpu is not None and gpu.uuid != case.board.uuid
            note = f"Replaced by board {gpu.serial}." if gpu and is_new else "The same board passed its burn-in."
            trouble = "" if self.check_mode else self._close(case, note)
            self.run.note(
                "release", f"{'would close' if self.check_mode else 'closed'} the case of board {case.id}{trouble}"
            )
        return bool(due)

    def filer(self) -> Filer | None:
        try:
            return filer(self.filing) if self.filing else None
        except ValueError as error:
            raise Stop(Reason.BAD_SETTING, f"runbook_rma_filing: {error}") from None

    def _lacks_archive(self, case: Case) -> bool:
        """An earlier AWX job's went with its disk. That matters unless the case was sent somewhere."""
        was_on_job_disk = self.awx_job and self.filing.get("type", "folder") == "folder"
        is_sent = case.stage is Stage.FILED and (not was_on_job_disk or Path(case.reference).exists())
        return not (case.sha256 and (is_sent or self.cabinet.archive_of(case).exists()))

    def _place_of(self, case: Case) -> str:
        in_awx = f"the artifact {ARTIFACT} of AWX job {self.awx_job}"
        return in_awx if self.awx_job else str(self.cabinet.folder_of(case))

    def _cases(self) -> list[Case]:
        ids = {cases.id_of(board, self.node): board for board in self.run.suspects}
        return [
            self.cabinet.open_case(name) or Case(name, self.node, board, cases.now()) for name, board in ids.items()
        ]

    def _file(self, case: Case) -> None:
        key, archive, chosen = f"gpu-rma-{case.id}", self.cabinet.archive_of(case), self.filer()
        report = self.cabinet.report_of(case).read_text(encoding="utf-8")
        title = f"RMA: {case.board.name or 'GPU'} {case.id} in {case.node}"
        ticket = Ticket(key, title, f"{report}\nCase {key}\n", archive, case.sha256, case.to_dict())
        unsent = self._place_of(case) if self.awx_job else str(archive)
        try:
            case.reference, case.stage, case.error = chosen.file(ticket) if chosen else unsent, Stage.FILED, ""
        except FilingError as error:
            case.error = str(error)
            advice = f"The case is kept in {self._place_of(case)}; run again to file it."
            raise Stop(Reason.FILING_FAILED, f"The case of board {case.id} was not filed: {error} {advice}") from None
        finally:
            self.cabinet.save(case)
        self.run.note("act", f"filed the case of board {case.id}: {case.reference}")

    def _close(self, case: Case, note: str) -> str:
        """A tracker that is down keeps no node out of service."""
        chosen = self.filer() if case.stage is Stage.FILED else None
        case.stage, case.closed_at, case.closing_note = Stage.CLOSED, cases.now(), note
        try:
            if chosen:
                chosen.close(case.reference, note)
        except FilingError as error:
            case.error = str(error)
        self.cabinet.save(case)
        return f", but not its ticket: {case.error}" if chosen and case.error else ""
