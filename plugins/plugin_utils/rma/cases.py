"""RMA cases on the controller's disk: a folder for each board, with its record, report and archive."""

from __future__ import annotations

import contextlib
import fcntl
import json
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import Any

from ...module_utils.base import host
from ...module_utils.base.records import Record
from ...module_utils.diagnosis.memory import KnownGpu

FORMAT = 1
_RECORD = "case.json"


class CaseError(Exception):
    """A case cannot be read or written. The message names the file."""


class Stage(Enum):
    BUILT = "built"
    FILED = "filed"
    CLOSED = "closed"


@dataclass
class Criterion(Record):
    name: str
    met: bool
    detail: str


@dataclass
class Case(Record):
    # The board's serial, or else its UUID, or its node and address.
    id: str
    node: str
    board: KnownGpu
    opened_at: str
    stage: Stage = Stage.BUILT
    summary: str = ""
    criteria: list[Criterion] = field(default_factory=list)
    has_field_diagnostic: bool = False
    sha256: str = ""
    # Where it was filed, or why that last failed.
    reference: str = ""
    error: str = ""
    vendor_number: str = ""
    closed_at: str = ""
    closing_note: str = ""
    format: int = FORMAT

    @property
    def is_eligible(self) -> bool:
        return any(criterion.met for criterion in self.criteria)


def id_of(board: KnownGpu, node: str) -> str:
    name = f"{node}-{board.pci}" if board.identity == board.pci else board.identity
    return re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:80]


def later(first: Case, second: Case) -> Case:
    """Of two records of one case, the one at the later stage, or else the second."""
    ahead = max(second, first, key=lambda case: list(Stage).index(case.stage))
    return replace(ahead, vendor_number=first.vendor_number or second.vendor_number)


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


@dataclass
class Cabinet:
    folder: Path
    # Records from elsewhere, for an AWX job, whose folder starts empty.
    known: Sequence[Case] = ()

    def all(self) -> list[Case]:
        found: dict[Path, Case] = {}
        for case in (*self.known, *map(_read, self.folder.glob(f"*/{_RECORD}"))):
            found[self.folder_of(case)] = later(found.get(self.folder_of(case), case), case)
        return sorted(found.values(), key=lambda case: case.opened_at)

    def open_case(self, case_id: str) -> Case | None:
        return next((case for case in self.all() if case.id == case_id and case.stage is not Stage.CLOSED), None)

    def folder_of(self, case: Case) -> Path:
        """A board that fails again after its return gets another folder."""
        return self.folder / f"{case.id}-{re.sub(r'[^0-9TZ]', '', case.opened_at)}"

    def archive_of(self, case: Case) -> Path:
        return self.folder_of(case) / f"gpu-rma-{case.id}.tar.gz"

    def report_of(self, case: Case) -> Path:
        return self.folder_of(case) / "report.md"

    def save(self, case: Case) -> None:
        host.write_durably(self.folder_of(case) / _RECORD, json.dumps(case.to_dict(), indent=1))

    def save_checksum(self, case: Case) -> None:
        archive = self.archive_of(case)
        host.write_durably(archive.with_name(f"{archive.name}.sha256"), f"{case.sha256}  {archive.name}\n")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """So that two runs do not both file one case."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with (self.folder / ".lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield
        except OSError as error:
            raise CaseError(f"the cases in {self.folder} cannot be written: {error}") from error


def parse(data: Any, source: object) -> Case:
    try:
        if data["format"] > FORMAT:
            raise CaseError(f"{source} was written by a newer release; upgrade")
        # It names a folder.
        if not re.fullmatch(r"[A-Za-z0-9-]+", data["id"]):
            raise ValueError("its id is not a board's")
        return Case.from_dict(data)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise CaseError(f"{source} cannot be read: {error!r}") from error


def _read(file: Path) -> Case:
    try:
        return parse(json.loads(file.read_bytes()), file)
    except (OSError, ValueError) as error:
        raise CaseError(f"{file} cannot be read: {error!r}") from error
