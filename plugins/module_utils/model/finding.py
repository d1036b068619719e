"""Findings, and the diagnosis that ranks them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Iterable, List, Optional

from ..base.records import Record
from .runbooks import GPU_RESET, PAGE_RETIREMENT, RMA, is_site_runbook, spec_of


class Verdict(Enum):
    """In rising order. A node's verdict is the worst among its findings."""

    HEALTHY = "healthy"
    DEGRADED = "degraded"
    UNKNOWN = "unknown"
    FAULTY = "faulty"


class Confidence(Enum):
    """In rising order. A finding with low confidence names no runbook, so an operator decides."""

    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


@dataclass
class Device(Record):
    """A part of the node other than a GPU or an NVSwitch."""

    # Its component: network, disk, memory, pcie, filesystem or host.
    kind: str
    # It must stay the same across reboots: a serial number, a slot or a port.
    id: str

    def __str__(self) -> str:
        return f"{self.kind} {self.id}"


@dataclass
class Finding(Record):
    check: str
    verdict: Verdict
    message: str
    # The PCI address of a GPU or NVSwitch, or None. A finding with neither gpu nor device is about the node.
    gpu: Optional[str] = None
    runbook: Optional[str] = None
    code: Optional[int] = None
    # The position of its last kernel log line. None for a symptom that was read from the device.
    logged_at: Optional[int] = None
    # The fault may have cleared, so a passing load test can close it without a repair.
    retirable: bool = False
    # The name under which runbook_rules can override it. Empty for "could not check".
    rule: str = ""
    confidence: Confidence = Confidence.HIGH
    evidence: List[str] = field(default_factory=list)
    advice: str = ""
    # Only validation at the deep level closes it.
    needs_deep_proof: bool = False
    # The position of its first kernel log line, if that came after the last repair.
    logged_since: Optional[int] = None
    device: Optional[Device] = None
    # For a device: its component's ladder. The finding carries it, so that escalation needs only the diagnosis.
    ladder: List[str] = field(default_factory=list)
    # It is normal for a while after a repair, so validation waits for it to clear.
    may_settle: bool = False
    # Its cause may be outside the node, such as a switch, so it ends with its symptom unless a case was opened.
    may_clear: bool = False

    @property
    def component(self) -> str:
        return self.device.kind if self.device else "gpu"

    @property
    def target(self) -> str | None:
        """The ledger's name for the GPU or device. None for the whole node."""
        return str(self.device) if self.device else self.gpu

    @property
    def yields_to_reset(self) -> bool:
        return self.runbook == GPU_RESET or (self.runbook, self.rule) == (PAGE_RETIREMENT, "remap_pending")

    def yields_to(self, runbook: str) -> bool:
        """For a device: whether the runbook is the repair that the fault needs, or a higher rung of its ladder."""
        needed, offered = spec_of(self.runbook).rung, spec_of(runbook).rung
        return runbook in (self.runbook, *self.ladder) and needed is not None and (offered or 0) >= needed

    @property
    def key(self) -> tuple[str, str | None, int | None]:
        return self.check, self.target, self.code


@dataclass
class Diagnosis(Record):
    verdict: Verdict
    runbook: Optional[str] = None
    findings: List[Finding] = field(default_factory=list)
    confidence: Confidence = Confidence.HIGH
    # The components that were looked at.
    components: List[str] = field(default_factory=list)

    @classmethod
    def of(cls, findings: Iterable[Finding]) -> Diagnosis:
        """The strongest fault wins, and is listed first."""
        ranked = sorted(findings, key=_rank, reverse=True)
        if not ranked:
            return cls(Verdict.HEALTHY)
        first = ranked[0]
        agreeing = [it.confidence for it in ranked if first.runbook and it.runbook == first.runbook]
        return cls(first.verdict, first.runbook, ranked, max([first.confidence, *agreeing], key=list(Confidence).index))

    def adding(self, findings: Iterable[Finding]) -> Diagnosis:
        return replace(Diagnosis.of([*self.findings, *findings]), components=self.components)

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict is Verdict.FAULTY]

    @property
    def for_gpu_rma(self) -> Finding | None:
        """Only a GPU can show that it is a new one. Of other parts, the technician's word and validation must do."""
        return next((it for it in self.faults if it.runbook == RMA and not it.device), None)

    @property
    def summary(self) -> str:
        if not self.findings:
            return "no fault"
        more = len(self.findings) - 1
        return self.findings[0].message + (f" (and {more} more)" if more else "")


def _rank(finding: Finding) -> tuple[int, tuple[int, bool], bool, bool]:
    # A site's own runbook ranks just above the GPU reset that it replaces.
    strength = spec_of(finding.runbook).strength
    priority = (-1 if strength is None else strength, is_site_runbook(finding.runbook))
    # Ties go to a finding that needs an operator, then to a logged error, which usually caused the others.
    needs_operator = finding.confidence is Confidence.LOW
    return list(Verdict).index(finding.verdict), priority, needs_operator, finding.logged_at is not None
