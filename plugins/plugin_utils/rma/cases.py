"""RMA cases: a folder for each board on the controller, and the artifacts that carry one in and out of an AWX job."""

from __future__ import annotations

import base64
import contextlib
import fcntl
import hashlib
import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import Any

from ...module_utils.base import host
from ...module_utils.base.records import Record
from ...module_utils.model.node_history import KnownGpu

FORMAT = 1
_RECORD = "case.json"
ARTIFACT = "gpu_runbooks_rma"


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
    def part(self) -> str:
        return str(self.board.device or f"board {self.id}")

    @property
    def status(self) -> str:
        """The stage in words. With no tracker, filing only leaves the case where it was built."""
        is_here = self.reference.startswith(f"the artifact {ARTIFACT}") or Path(self.reference).parent.name.startswith(
            f"{self.id}-"
        )
        return "not sent" if self.stage is Stage.FILED and is_here else self.stage.value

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
class CaseStore:
    folder: Path
    # Records from elsewhere, for an AWX job, whose folder starts empty.
    known: Sequence[Case] = ()

    def all(self) -> list[Case]:
        """Raises if any case cannot be read, since that might be the one which is about to be opened again."""
        found, errors = self.readable()
        if errors:
            raise CaseError(errors[0])
        return found

    def readable(self) -> tuple[list[Case], list[str]]:
        """The cases that can be read, oldest first, and what is wrong with each of the others."""
        read, errors = list(self.known), []
        for file in sorted(self.folder.glob(f"*/{_RECORD}")):
            try:
                read.append(_read(file))
            except CaseError as error:
                errors.append(str(error))
        found: dict[Path, Case] = {}
        for case in read:
            found[self.folder_of(case)] = later(found.get(self.folder_of(case), case), case)
        return sorted(found.values(), key=lambda case: case.opened_at), errors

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
        # The id becomes part of a folder name.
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


def pack_records(cases: Iterable[Case]) -> str:
    """In base64, since Ansible could take a record's text for a template."""
    return base64.b64encode(json.dumps([case.to_dict() for case in cases]).encode()).decode()


def unpack_records(records: str) -> list[Case]:
    source = "the copy of the node's cases (rma-cases, beside its ledger)"
    try:
        return [parse(it, source) for it in json.loads(base64.b64decode(records or pack_records([])))]
    except (ValueError, TypeError) as error:
        raise CaseError(f"{source} cannot be read: {error!r}") from error


def export_case(case_store: CaseStore, case: Case) -> dict[str, Any]:
    """A case that is closed, or that an earlier job built, has only its record."""
    archive = case_store.archive_of(case)
    if case.closed_at or not archive.exists():
        return {"case": case.to_dict()}
    report = case_store.report_of(case).read_text(encoding="utf-8")
    return {"case": case.to_dict(), "report": report, "archive": base64.b64encode(archive.read_bytes()).decode()}


def store_exported(case_store: CaseStore, exported: Mapping[str, Any]) -> None:
    """Save a case that an AWX job exported. The caller holds the lock."""
    theirs = parse(exported["case"], f"the artifact {ARTIFACT}")
    own = next((it for it in case_store.all() if case_store.folder_of(it) == case_store.folder_of(theirs)), theirs)
    case = later(own, theirs)
    if "archive" in exported and case.sha256 == theirs.sha256:
        content, archive = base64.b64decode(exported["archive"]), case_store.archive_of(case)
        if hashlib.sha256(content).hexdigest() != case.sha256:
            raise CaseError(f"the archive of board {case.id} does not have its checksum")
        host.write_durably(case_store.report_of(case), exported["report"])
        draft = archive.with_name(f".{archive.name}.new")
        draft.write_bytes(content)
        draft.replace(archive)
        case_store.save_checksum(case)
    case_store.save(case)
