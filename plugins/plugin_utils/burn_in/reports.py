"""Acceptance reports on the controller: a folder for each node, with a JSON and a Markdown file for each run."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import List, Optional
from urllib.parse import quote

from ...module_utils.base.outcome import Reason
from ...module_utils.base.records import Record
from ...module_utils.diagnosis.finding import Finding
from ...module_utils.evidence.load.measured import Soak
from ...module_utils.repair.run import Outcome

FORMAT = 1
ACCEPTED, REJECTED, INCOMPLETE = "accepted", "rejected", "incomplete"


@dataclass
class Report(Record):
    node: str
    run: str
    verdict: str
    reason: str
    message: str
    # In UTC, as 2026-01-31T12:00:00Z.
    written_at: str
    first_seen_at: Optional[str] = None
    in_service_at: Optional[str] = None
    seconds_to_service: Optional[float] = None
    # This one included.
    burn_ins: int = 1
    soak: Optional[Soak] = None
    findings: List[Finding] = field(default_factory=list)
    account: List[str] = field(default_factory=list)
    format: int = FORMAT

    @classmethod
    def of(cls, outcome: Outcome) -> Report:
        run, now = outcome.run, time.time()
        verdict = ACCEPTED if run.validated else REJECTED if outcome.reason is Reason.TEST_FAILED else INCOMPLETE
        report = cls(outcome.node, run.id, verdict, outcome.reason.value, outcome.message, _stamp(now))
        latest = run.remaining or run.diagnosis
        report.soak, report.findings, report.account = run.soak, latest.findings if latest else [], outcome.account
        if run.arrival:
            report.first_seen_at, report.burn_ins = _stamp(run.arrival.first_seen_at), run.arrival.burn_ins
            if any(step.phase == "release" for step in run.steps):
                report.in_service_at = report.written_at
                report.seconds_to_service = round(max(now - run.arrival.first_seen_at, 0))
        return report

    def path(self, folder: Path, suffix: str) -> Path:
        moment = self.written_at.replace("-", "").replace(":", "")
        return folder / quote(self.node, safe="") / f"{moment}-{self.run}{suffix}"


def latest_accepted(folder: Path) -> tuple[dict[str, Soak], list[Path]]:
    """What each node measured when it was last accepted, and the files that could not be read."""
    soaks, unreadable = {}, []
    for file in sorted(folder.glob("*/*.json")):
        try:
            report = Report.from_dict(json.loads(file.read_bytes()))
        except (OSError, ValueError, TypeError, AttributeError):
            unreadable.append(file)
            continue
        if report.format > FORMAT:
            unreadable.append(file)
        elif report.verdict == ACCEPTED and report.soak:
            soaks[report.node] = report.soak
    return soaks, unreadable


def _stamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
