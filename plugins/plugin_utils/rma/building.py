"""Builds one board's case: its eligibility, a report for a person, and an archive with checksums."""

from __future__ import annotations

import hashlib
import io
import json
import tarfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from ...module_utils.base import host
from ...module_utils.diagnosis.finding import Finding
from ...module_utils.evidence.snapshot import Snapshot
from .cases import Cabinet, Case, CaseError, Criterion

# NVIDIA's grounds for an RMA, and the rules that show each.
_CRITERIA = {
    "A row remap has failed": ("remap_failure", "xid_64"),
    "Uncorrectable SRAM errors are past the threshold": ("sram_threshold",),
    "Retired pages are at the limit": ("retired_pages",),
    "The driver calls the memory beyond repair": ("memory_unrepairable",),
}


@dataclass
class Material:
    """All that is known of the node."""

    snapshot: Snapshot
    findings: Sequence[Finding]
    history: Sequence[Mapping[str, Any]]
    missing: Sequence[str]
    bundle: Path
    field_diagnostic: Path | None


def build(case: Case, cabinet: Cabinet, material: Material, template: Path) -> None:
    own = [finding for finding in material.findings if finding.gpu == case.board.pci]
    case.summary = own[0].message if own else "sent for an RMA by hand"
    case.criteria = [
        Criterion(name, bool(shown), "; ".join(shown))
        for name, rules in _CRITERIA.items()
        for shown in [[finding.message for finding in own if finding.rule in rules]]
    ]
    case.has_field_diagnostic = material.field_diagnostic is not None
    report = _render(template, case, own, material)
    host.write_durably(cabinet.report_of(case), report)
    archive = cabinet.archive_of(case)
    _pack(archive, _members(case, report, material))
    with archive.open("rb") as stream:
        case.sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
    cabinet.save_checksum(case)
    cabinet.save(case)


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
