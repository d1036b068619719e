"""Carries cases into and out of an AWX job, whose disk is thrown away."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from ...module_utils.base import host
from .cases import Cabinet, Case, CaseError, later, parse

ARTIFACT = "gpu_runbooks_rma"


def pack(cases: Iterable[Case]) -> str:
    """In base64, since Ansible could take a record's text for a template."""
    return base64.b64encode(json.dumps([case.to_dict() for case in cases]).encode()).decode()


def unpack(records: str) -> list[Case]:
    source = "the copy of the node's cases (rma-cases, beside its ledger)"
    try:
        return [parse(it, source) for it in json.loads(base64.b64decode(records or pack([])))]
    except (ValueError, TypeError) as error:
        raise CaseError(f"{source} cannot be read: {error!r}") from error


def export(cabinet: Cabinet, case: Case) -> dict[str, Any]:
    """A case that is closed, or that an earlier job built, has only its record."""
    archive = cabinet.archive_of(case)
    if case.closed_at or not archive.exists():
        return {"case": case.to_dict()}
    report = cabinet.report_of(case).read_text(encoding="utf-8")
    return {"case": case.to_dict(), "report": report, "archive": base64.b64encode(archive.read_bytes()).decode()}


def store(cabinet: Cabinet, exported: Mapping[str, Any]) -> None:
    """Puts what a job handed back among the runner's own cases. The caller holds the lock."""
    theirs = parse(exported["case"], f"the artifact {ARTIFACT}")
    own = next((it for it in cabinet.all() if cabinet.folder_of(it) == cabinet.folder_of(theirs)), theirs)
    case = later(own, theirs)
    if "archive" in exported and case.sha256 == theirs.sha256:
        content, archive = base64.b64decode(exported["archive"]), cabinet.archive_of(case)
        if hashlib.sha256(content).hexdigest() != case.sha256:
            raise CaseError(f"the archive of board {case.id} does not have its checksum")
        host.write_durably(cabinet.report_of(case), exported["report"])
        draft = archive.with_name(f".{archive.name}.new")
        draft.write_bytes(content)
        draft.replace(archive)
        cabinet.save_checksum(case)
    cabinet.save(case)
