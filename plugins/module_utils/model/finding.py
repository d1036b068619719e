"""What a diagnosis consists of."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Iterable, List, Optional

from ..base.records import Record
from .runbooks import GPU_RESET, PAGE_RETIREMENT, STRENGTH, is_site_runbook


class Verdict(Enum):
    """In rising order: a node gets the worst verdict among its findings."""

    HEALTHY = "healthy"
    DEGRADED = "degraded"
    UNKNOWN = "unknown"
    FAULTY = "faulty"


class Confidence(Enum):
    """In rising order. What has low confidence names no runbook: it goes to a person."""

    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


@dataclass
class Finding(Record):
    check: str
    verdict: Verdict
    message: str
    # The PCI address of a GPU or NVSwitch, or None for the whole node.
    gpu: Optional[str] = None
    runbook: Optional[str] = None
    code: Optional[int] = None
    # Where the kernel log last has it. None for a live symptom.
    logged_at: Optional[int] = None
    # It may be over already, and a passing active test is enough to retire it.
    retirable: bool = False
    # The name by which a site can override it. Empty for what could not be checked.
    rule: str = ""
    confidence: Confidence = Confidence.HIGH
    evidence: List[str] = field(default_factory=list)
    advice: str = ""
    # Only validation at the deep level closes it.
    needs_deep_proof: bool = False
    # Where the kernel log first has it, if that is after the last repair.
    logged_since: Optional[int] = None

    @property
    def yields_to_reset(self) -> bool:
        return self.runbook == GPU_RESET or (self.runbook, self.rule) == (PAGE_RETIREMENT, "remap_pending")

    @property
    def key(self) -> tuple[str, str | None, int | None]:
        return self.check, self.gpu, self.code


@dataclass
class Diagnosis(Record):
    verdict: Verdict
    runbook: Optional[str] = None
    findings: List[Finding] = field(default_factory=list)
    confidence: Confidence = Confidence.HIGH

    @classmethod
    def of(cls, findings: Iterable[Finding]) -> Diagnosis:
        """The strongest fault wins, and is listed first."""
        ranked = sorted(findings, key=_rank, reverse=True)
        if not ranked:
            return cls(Verdict.HEALTHY)
        first = ranked[0]
        agreeing = [it.confidence for it in ranked if first.runbook and it.runbook == first.runbook]
        return cls(first.verdict, first.runbook, ranked, max([first.confidence, *agreeing], key=list(Confidence).index))

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict is Verdict.FAULTY]

    @property
    def summary(self) -> str:
        if not self.findings:
            return "no fault"
        more = len(self.findings) - 1
        return self.findings[0].message + (f" (and {more} more)" if more else "")


def _rank(finding: Finding) -> tuple[int, int, bool, bool]:
    # A site's own runbook comes just before the reset that it stands in for.
    strengths = [*STRENGTH[:3], finding.runbook if is_site_runbook(finding.runbook) else "", *STRENGTH[3:]]
    strength = strengths.index(finding.runbook) if finding.runbook in strengths else -1
    # Among equals, what needs a person leads, and then a logged error: it names the cause of the rest.
    for_a_person = finding.confidence is Confidence.LOW
    return list(Verdict).index(finding.verdict), strength, for_a_person, finding.logged_at is not None
