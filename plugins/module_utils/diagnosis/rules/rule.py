"""A rule, and the helpers with which the rule tables are written."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from ...model.finding import Confidence, Finding, Verdict

HIGH, MEDIUM, LOW = Confidence.HIGH, Confidence.MEDIUM, Confidence.LOW


class Rule(NamedTuple):
    verdict: Verdict
    runbook: str | None
    meaning: str
    confidence: Confidence
    advice: str = ""
    needs_deep_proof: bool = False
    may_settle: bool = False
    may_clear: bool = False

    def fire(self, name: str, subject: str, gpu: str | None, evidence: Sequence[str] = ()) -> Finding:
        return Finding(
            check=name,
            verdict=self.verdict,
            message=f"{subject}: {self.meaning}" if subject else self.meaning,
            gpu=gpu,
            runbook=self.runbook,
            rule=name,
            confidence=self.confidence,
            evidence=list(evidence),
            advice=self.advice,
            needs_deep_proof=self.needs_deep_proof,
            may_settle=self.may_settle,
            may_clear=self.may_clear,
        )


def harmless(meaning: str, advice: str = "") -> Rule:
    return Rule(Verdict.HEALTHY, None, meaning, HIGH, advice)


def watch(meaning: str, advice: str = "", confidence: Confidence = MEDIUM) -> Rule:
    """Degraded: the node may stay in service."""
    return Rule(Verdict.DEGRADED, None, meaning, confidence, advice)


def fault(runbook: str, meaning: str, advice: str = "", confidence: Confidence = HIGH) -> Rule:
    return Rule(Verdict.FAULTY, runbook, meaning, confidence, advice)


def unexplained(meaning: str, advice: str) -> Rule:
    """Faulty, but with too many possible causes to choose a runbook."""
    return Rule(Verdict.FAULTY, None, meaning, LOW, advice)


def person(meaning: str) -> Rule:
    return Rule(Verdict.UNKNOWN, None, f"{meaning}; no remedy is known, so a person should look", LOW)


def could_not_check(message: str, gpu: str | None = None, verdict: Verdict = Verdict.UNKNOWN) -> Finding:
    """This finding has no rule name, so runbook_rules cannot turn it into a pass or a repair."""
    return Finding("could_not_check", verdict, message, gpu, confidence=LOW if verdict is Verdict.UNKNOWN else MEDIUM)
