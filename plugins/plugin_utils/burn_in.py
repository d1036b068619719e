"""The controller's part of burn_in: which nodes may start, and each node's acceptance report in JSON and Markdown."""

from __future__ import annotations

import fnmatch
import json
import re
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Iterable, Iterator, List, Optional, Sequence
from urllib.parse import quote

from ..module_utils.base.records import Record
from ..module_utils.model.finding import Finding
from ..module_utils.model.load_test import GpuUnderLoad, Soak
from ..module_utils.model.marker import FOUND, Marker
from ..module_utils.model.outcome import Reason, Stop
from ..module_utils.model.run import Outcome

# Fence stages of an unfinished repair or change. A burn-in would count its faults as repaired and release it.
_UNFINISHED_STAGES = (FOUND, "repairing", "restarting", "maintaining")
FORMAT = 1
ACCEPTED, REJECTED, INCOMPLETE = "accepted", "rejected", "incomplete"
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#]|(?<![^\W_])_|_(?![^\W_])")


@dataclass
class Applicant(Record):
    """A node that asks for a burn-in, with its inspection and its inventory settings."""

    inspected: Outcome
    take_over: bool = False
    adopt: List[str] = field(default_factory=list)
    force: bool = False

    @property
    def is_out(self) -> bool:
        return self.inspected.run.fenced_by_anyone

    @property
    def is_handed_over(self) -> bool:
        reason = self.inspected.run.fence_reason
        marker = Marker.parse(reason)
        is_adoptable = any(fnmatch.fnmatchcase(reason.lower(), pattern.lower()) for pattern in self.adopt)
        return self.is_out and (self.take_over or (marker.stage == "burning-in" if marker else is_adoptable))


def refusals(applicants: Sequence[Applicant], max_nodes: int, max_taken: int) -> dict[str, Stop]:
    """Why each refused node may not start. A play with too many nodes is probably a mistake, so all are refused."""
    refused = {it.inspected.node: stop for it in applicants if (stop := _refusal(it))}
    taken = [it.inspected.node for it in applicants if it.inspected.node not in refused and not it.is_handed_over]
    if len(applicants) > max_nodes:
        message = f"The play has {len(applicants)} nodes and burn_in_max_nodes allows {max_nodes}. Use --limit."
    elif len(taken) > max_taken:
        names = ", ".join(taken[:5]) + (f" and {len(taken) - 5} more" if taken[5:] else "")
        advice = "Narrow the play with --limit, drain them with the reason burn-in, or raise runbook_max_nodes."
        message = f"{len(taken)} nodes have not been handed over ({names}), and the site allows {max_taken}. {advice}"
    else:
        return refused
    return {it.inspected.node: Stop(Reason.TOO_MANY_NODES, message) for it in applicants}


def _refusal(applicant: Applicant) -> Stop | None:
    inspected, run = applicant.inspected, applicant.inspected.run
    if not run.diagnosis:
        return Stop(inspected.reason, inspected.message)
    if not run.scheduler_read:
        advice = "Check runbook_scheduler, or run doctor."
        return Stop(Reason.SCHEDULER_UNAVAILABLE, f"The scheduler could not be asked about the node. {advice}")
    if run.fenced_by_other and not applicant.is_handed_over:
        advice = "To hand it over, add -e runbook_take_over=true."
        return Stop(Reason.FOREIGN_FENCE, f'The node is out of service for "{run.fence_reason}". {advice}')
    marker = Marker.parse(run.fence_reason)
    if marker and marker.stage in _UNFINISHED_STAGES and not applicant.is_handed_over:
        advice = "Wait for that run to end, or hand the node over with -e runbook_take_over=true."
        return Stop(Reason.FOREIGN_FENCE, f'The node is out of service for "{run.fence_reason}". {advice}')
    if applicant.is_out or applicant.force:
        return None
    if run.diagnosis.faults:
        advice = "Run remediate. If the node was repaired by hand, add -e runbook_force=true."
        return Stop(Reason.OTHER_FAULT, f"The node has an unrepaired fault: {run.diagnosis.summary}. {advice}")
    if run.arrival and run.arrival.accepted_at:
        advice = "To repeat the burn-in, add -e runbook_force=true."
        return Stop(Reason.NO_FAULT, f"The node was accepted with these GPUs, so nothing was changed. {advice}")
    return None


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


def render_markdown(report: Report) -> str:
    facts = [
        ("Run", f"{report.run}, burn-in {report.burn_ins} of this node"),
        ("Written", report.written_at),
        ("First seen", report.first_seen_at),
        ("In service", report.in_service_at or "not yet"),
        ("From first seen to in service", duration(report.seconds_to_service)),
        ("Server's serial", report.soak and report.soak.system_serial),
        ("Driver", report.soak and report.soak.driver),
    ]
    parts = [
        f"# Burn-in of {_text(report.node)}: {report.verdict}",
        _text(report.message),
        _list(f"{name}: {value}" for name, value in facts if value),
        "## Findings",
        _list(f"{it.verdict.value}: {it.message}. {it.advice}" for it in report.findings) or "None on the node itself.",
        *(_measurements(report.soak) if report.soak else ["## Load", "The long load was not completed."]),
        "## Account",
        _list(report.account),
    ]
    return "\n\n".join(parts) + "\n"


def duration(seconds: float | None) -> str | None:
    return None if seconds is None else str(timedelta(seconds=round(seconds)))


def _measurements(soak: Soak) -> Iterator[str]:
    yield "## Boards"
    yield _table(
        ("GPU", "PCI address", "Model", "Serial", "UUID", "VBIOS", "Power limit, W"),
        [(it.index, it.pci, it.name, it.serial, it.uuid, it.vbios, it.power_limit_watts) for it in soak.gpus],
    )
    yield "## Load"
    yield (
        f"The load lasted {duration(soak.seconds)}, with {soak.readings} reading{'s' * (soak.readings != 1)}. "
        "Temperatures are the highest, clock and power the medians."
    )
    speeds = ("Memory, GB/s", "Up, GB/s", "Down, GB/s")
    yield _table(
        ("GPU", "Rounds", *speeds, "Clock, MHz", "Power, W", "Core, C", "Memory, C", "Clock events", "New errors"),
        [_under_load(gpu) for gpu in soak.gpus],
    )
    yield "## NCCL"
    yield _text(f"{soak.nccl.status.value.replace('_', ' ').capitalize()}: {soak.nccl.detail}.")
    yield "## Other nodes"
    if soak.other_nodes:
        yield _table(
            ("Measure", "This node", "Median of peers", "Peers", "Result"),
            [
                (f"{it.measure}, {it.unit}", it.own, it.usual, it.peers, "falls short" if it.falls_short else "passed")
                for it in soak.other_nodes
            ],
        )
    else:
        why = (
            "the burn-in stopped earlier"
            if soak.other_nodes is None
            else "no comparable node was in the run or the reports"
        )
        yield f"Not compared: {why}."


def _under_load(gpu: GpuUnderLoad) -> Sequence[object]:
    errors = ", ".join(f"{name} {count}" for name, count in gpu.new_errors.items() if count)
    return (
        *(gpu.index, gpu.rounds, gpu.memory_speed, gpu.upload_speed, gpu.download_speed, gpu.sm_clock, gpu.power_watts),
        *(gpu.temperature, gpu.memory_temperature, ", ".join(gpu.clock_events) or "none"),
        errors or ("none" if gpu.new_errors else None),
    )


def _table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [heads, ["---"] * len(heads), *([_cell(value) for value in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: object) -> str:
    return "-" if value is None else f"{value:.0f}" if isinstance(value, float) else _text(str(value))


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {_text(item)}" for item in items)


def _text(text: str) -> str:
    """A drain's reason or a log line may hold anything."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
