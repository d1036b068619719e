"""Compares each GPU and port of a running job with the job's others."""

from __future__ import annotations

from dataclasses import replace
from statistics import median
from typing import Sequence

from ..model.finding import Confidence
from ..model.job_report import JobReport, Pace
from ..model.job_verdict import Blame, Clue, JobVerdict

# Healthy GPUs of one job differ by up to a tenth.
_SLOW_SHARE = 0.8
# A GPU that draws this much more than the others has more work, and its power limit lowers its clock.
_HARDER_AT_WORK = 1.1
_FEWEST_OTHERS, _PORT_ERRORS = 3, 20
SLOW_NODE = "slow_node"


def with_stragglers(report: JobReport, source: str = "node") -> JobReport:
    """The report with the nodes that hold the job back, if under half of them do."""
    slow = _slow(report.paces)
    nodes = list(dict.fromkeys(it.node for it, _ in slow))
    if not nodes or 2 * len(nodes) > max(len(report.nodes), 2):
        return report
    clues = [Clue(it.node, _described(it, usual), source) for it, usual in slow]
    parts: dict[str, str] = {}
    for pace, usual in (it for it in slow if not it[0].is_capped):
        parts[pace.node] = f"{parts.get(pace.node, '')} {pace.part}<{usual * _SLOW_SHARE:.0f}".strip()
    advice = "Lift the cap, or move the job at its next checkpoint."
    if parts:
        advice = "The job goes on at that node's pace. Restart it at a checkpoint, and test the node once it is idle."
    summary = f"{clues[0].node} holds the job back: {clues[0].message}."
    verdict = JobVerdict(Blame.NODE, SLOW_NODE, Confidence.MEDIUM, summary, advice, nodes, [], clues[:5])
    return replace(report, verdict=verdict, slow_parts=parts, confirmed=list(parts))


def _slow(paces: Sequence[Pace]) -> list[tuple[Pace, float]]:
    """Slowest first, each with its peers' speed. A port's peers are those of its name, since a storage port differs."""
    groups: dict[tuple[str, str], list[Pace]] = {}
    for pace in paces:
        groups.setdefault((pace.model, "" if pace.is_gpu else pace.part), []).append(pace)
    found = []
    for alike in (it for it in groups.values() if len(it) > (_FEWEST_OTHERS if it[0].is_gpu else 2)):
        usual, watts = median(it.speed for it in alike), median(it.watts or 0 for it in alike)
        is_quiet = not median(it.errors for it in alike)
        for pace in alike:
            is_slow = pace.speed < usual * _SLOW_SHARE and (pace.watts or 0) <= watts * _HARDER_AT_WORK
            if is_slow or (is_quiet and pace.errors >= _PORT_ERRORS):
                found.append((pace, usual))
    return sorted(found, key=lambda it: it[0].speed / (it[1] or 1))


def _described(pace: Pace, usual: float) -> str:
    if pace.is_gpu:
        capped = ", since its power is capped" * pace.is_capped
        return f"GPU {pace.part} runs at {pace.speed:.0f} MHz{capped}, and the job's others at {usual:.0f}"
    if pace.speed < usual * _SLOW_SHARE:
        return f"port {pace.part} runs at {pace.speed:.0f} Gb/s, and the job's others at {usual:.0f}"
    return f"port {pace.part} had {pace.errors:.0f} link errors in ten minutes, and most of the job's others none"
