"""Builds, files and closes a node's RMA cases. Each step says whether it changed anything, or would have."""

from __future__ import annotations

import hashlib
import io
import json
import tarfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Protocol

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from ...module_utils.base import host
from ...module_utils.model.finding import Finding
from ...module_utils.model.outcome import Reason, Stop
from ...module_utils.model.run import Run
from ...module_utils.model.snapshot import Snapshot
from . import cases
from .cases import ARTIFACT, Case, CaseError, CaseStore, Criterion, Stage
from .trackers.folder import Folder
from .trackers.mail import Mail
from .trackers.rest import Gitea, GitHub, Jira, Webhook
from .trackers.ticket import FilingError, Settings, Ticket

# NVIDIA's grounds for an RMA, and the rules that show each.
_CRITERIA = {
    "A row remap has failed": ("remap_failure", "xid_64"),
    "Uncorrectable SRAM errors are past the threshold": ("sram_threshold",),
    "Retired pages are at the limit": ("retired_pages",),
    "The driver calls the memory beyond repair": ("memory_unrepairable",),
}


@dataclass
class Material:
    """The evidence from which a node's cases are built."""

    snapshot: Snapshot
    findings: Sequence[Finding]
    history: Sequence[Mapping[str, Any]]
    missing: Sequence[str]
    bundle: Path
    field_diagnostic: Path | None


class Tracker(Protocol):
    def file(self, ticket: Ticket) -> str:
        """Gives a reference to the ticket. Safe to repeat after a crash or a lost answer."""

    def close(self, reference: str, comment: str) -> None:
        """Says that the matter is over, where there is a way to. Safe to repeat."""


_TYPES: dict[str, Callable[[Settings], Tracker]] = {
    "folder": Folder,
    "email": Mail,
    "github": GitHub,
    "gitea": Gitea,
    "jira": Jira,
    "webhook": Webhook,
}


def tracker_for(settings: Mapping[str, Any]) -> Tracker:
    """Contacts nothing. Raises a ValueError that names a wrong, missing or unknown field."""
    if not isinstance(settings, Mapping):
        raise ValueError("The settings must be a mapping with the field type.")
    fields = Settings(settings)
    tracker = _TYPES[fields.text("type", "|".join(_TYPES), f"one of {', '.join(_TYPES)}")](fields)
    fields.refuse_unknown()
    return tracker


@dataclass
class Workflow:
    case_store: CaseStore
    run: Run
    node: str
    filing: Mapping[str, Any]
    check_mode: bool
    awx_job: str = ""

    def to_build(self, has_field_diagnostic: bool) -> list[Case]:
        """A field diagnostic that comes later is added to the archive."""
        found = self._cases()
        return [case for case in found if self._lacks_archive(case) or has_field_diagnostic > case.has_field_diagnostic]

    def build(self, material: Material, template: Path) -> bool:
        due = self.to_build(material.field_diagnostic is not None)
        for case in due:
            if case.stage is Stage.FILED and self._lacks_archive(case):
                case.reference = self._location_of(case)
            build_case(case, self.case_store, material, template)
            self.run.note("act", f"built the case of {case.part} in {self._location_of(case)}")
        material.bundle.unlink()
        return bool(due)

    def file(self) -> bool:
        due = [case for case in self._cases() if case.stage is Stage.BUILT]
        for case in self._cases():
            if case.stage is Stage.FILED:
                self.run.note("act", f"the case of {case.part} was filed already: {case.reference}")
            elif self.check_mode:
                self.run.note("act", f"would build and file the case of {case.part}")
            else:
                self._file(case)
        return bool(due)

    def close(self, snapshot: Snapshot) -> bool:
        due = [case for case in self.case_store.all() if case.node == self.node and case.stage is not Stage.CLOSED]
        for case in due:
            ticket_error = "" if self.check_mode else self._close(case, _closing_note(case, snapshot))
            self.run.note(
                "release", f"{'would close' if self.check_mode else 'closed'} the case of {case.part}{ticket_error}"
            )
        return bool(due)

    def tracker(self) -> Tracker | None:
        try:
            return tracker_for(self.filing) if self.filing else None
        except ValueError as error:
            raise Stop(Reason.BAD_SETTING, f"runbook_rma_filing: {error}") from None

    def _lacks_archive(self, case: Case) -> bool:
        """Whether to build the archive.

        An earlier AWX job's is lost with its disk, which matters unless it was sent.
        """
        was_on_job_disk = self.awx_job and self.filing.get("type", "folder") == "folder"
        is_sent = case.stage is Stage.FILED and (not was_on_job_disk or Path(case.reference).exists())
        return not (case.sha256 and (is_sent or self.case_store.archive_of(case).exists()))

    def _location_of(self, case: Case) -> str:
        in_awx = f"the artifact {ARTIFACT} of AWX job {self.awx_job}"
        return in_awx if self.awx_job else str(self.case_store.folder_of(case))

    def _cases(self) -> list[Case]:
        ids = {cases.id_of(board, self.node): board for board in self.run.suspects}
        return [
            self.case_store.open_case(name) or Case(name, self.node, board, cases.now()) for name, board in ids.items()
        ]

    def _file(self, case: Case) -> None:
        key, archive, tracker = f"gpu-rma-{case.id}", self.case_store.archive_of(case), self.tracker()
        report = self.case_store.report_of(case).read_text(encoding="utf-8")
        title = f"RMA: {case.board.name or 'GPU'} {case.id} in {case.node}"
        ticket = Ticket(key, title, f"{report}\nCase {key}\n", archive, case.sha256, case.to_dict())
        unsent = self._location_of(case) if self.awx_job else str(archive)
        try:
            case.reference, case.stage, case.error = tracker.file(ticket) if tracker else unsent, Stage.FILED, ""
        except FilingError as error:
            case.error = str(error)
            advice = f"The case is kept in {self._location_of(case)}; run again to file it."
            raise Stop(Reason.FILING_FAILED, f"The case of {case.part} was not filed: {error} {advice}") from None
        finally:
            self.case_store.save(case)
        remark = "" if tracker else "; nothing was sent, since runbook_rma_filing is not set"
        self.run.note("act", f"filed the case of {case.part}: {case.reference}{remark}")

    def _close(self, case: Case, note: str) -> str:
        """Close a case. A tracker's error is returned as text, so that an outage keeps no node out of service."""
        tracker = self.tracker() if case.stage is Stage.FILED else None
        case.stage, case.closed_at, case.closing_note = Stage.CLOSED, cases.now(), note
        try:
            if tracker:
                tracker.close(case.reference, note)
        except FilingError as error:
            case.error = str(error)
        self.case_store.save(case)
        return f", but not its ticket: {case.error}" if tracker and case.error else ""


def _closing_note(case: Case, snapshot: Snapshot) -> str:
    if case.board.device:
        return "The node passed its burn-in."
    gpu = snapshot.gpu(case.board.pci)
    is_new = gpu is not None and gpu.uuid != case.board.uuid
    return f"Replaced by board {gpu.serial}." if gpu and is_new else "The same board passed its burn-in."


def build_case(case: Case, case_store: CaseStore, material: Material, template: Path) -> None:
    own = [finding for finding in material.findings if finding.target == case.board.pci]
    case.summary = own[0].message if own else "sent for an RMA by hand"
    case.criteria = [
        Criterion(name, bool(shown), "; ".join(shown))
        for name, rules in _CRITERIA.items()
        if not case.board.device
        for shown in [[finding.message for finding in own if finding.rule in rules]]
    ]
    case.has_field_diagnostic = material.field_diagnostic is not None
    report = _render(template, case, own, material)
    host.write_durably(case_store.report_of(case), report)
    archive = case_store.archive_of(case)
    _pack(archive, _members(case, report, material))
    with archive.open("rb") as stream:
        case.sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
    case_store.save_checksum(case)
    case_store.save(case)


def _render(template: Path, case: Case, findings: Sequence[Finding], material: Material) -> str:
    """Each value is one line of text, whatever a process was named."""
    environment = SandboxedEnvironment(
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: "unknown" if value is None else " ".join(str(value).split()),
    )
    environment.filters["utc"] = lambda seconds: time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))
    snapshot, pci = material.snapshot, case.board.pci
    try:
        return environment.from_string(template.read_text(encoding="utf-8-sig")).render(
            case=case,
            findings=findings,
            snapshot=snapshot,
            gpu=snapshot.gpu(pci),
            events=[event for event in snapshot.log.events if event.pci == pci],
            history=[attempt for attempt in material.history if pci in attempt["devices"]],
            missing=material.missing,
        )
    except (OSError, UnicodeError, jinja2.TemplateError) as error:
        raise CaseError(f"runbook_rma_template {template}: {error}") from error


def _members(case: Case, report: str, material: Material) -> Iterator[tuple[str, bytes]]:
    yield "report.md", report.encode()
    yield "board.json", json.dumps(case.board.to_dict(), indent=1).encode()
    yield "snapshot.json", json.dumps(material.snapshot.to_dict(), indent=1).encode()
    if material.field_diagnostic:
        yield "fieldiag.log", material.field_diagnostic.read_bytes()
    with tarfile.open(material.bundle) as bundle:
        for member in bundle:
            stream = bundle.extractfile(member) if member.isfile() else None
            if stream and ".." not in member.name:
                yield f"node/{member.name.lstrip('/')}", stream.read()


def _pack(archive: Path, members: Iterator[tuple[str, bytes]]) -> None:
    draft, sums = archive.with_name(f".{archive.name}.new"), []
    with tarfile.open(draft, "w:gz") as packed:

        def add(name: str, content: bytes) -> None:
            member = tarfile.TarInfo(f"{archive.name.removesuffix('.tar.gz')}/{name}")
            member.size, member.mtime = len(content), int(time.time())
            packed.addfile(member, io.BytesIO(content))

        for name, content in members:
            add(name, content)
            sums.append(f"{hashlib.sha256(content).hexdigest()}  {name}\n")
        add("SHA256SUMS", "".join(sums).encode())
    draft.replace(archive)
