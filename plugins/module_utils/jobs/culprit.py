"""Weighs what a job has written against what its nodes and its scheduler say, and writes the report."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Iterator, Mapping, NamedTuple, Sequence

from ..model.finding import Confidence
from ..model.job_report import WELL, JobReport, JobRun, Phase
from ..model.job_verdict import Blame, Clue, JobVerdict, Layout
from . import timeline
from .flight_recorder import Traces
from .locate import locate
from .output import Output
from .stragglers import with_stragglers
from .timeline import NodeEvidence

NO_ANSWER = "no answer"
# The causes of a verdict that has found no error.
QUIET = ("no_error", "no_output")
# A fault that is logged this many seconds after the job's end may still have caused it.
_AFTER_THE_END = 120
# A symptom with no time says little about a job that ended longer ago than this.
_SYMPTOM_EXPLAINS = 3600
_QUIET_FOR, _QUIET_AFTER_AN_ERROR = 600, 60
_CLUES = 3


class _Fault(NamedTuple):
    node: str
    clue: Clue
    hangs_jobs: bool


@dataclass
class Findings:
    """Everything that was gathered, by the scheduler's names for the nodes."""

    job: JobRun
    # On the controller's clock.
    asked_at: float
    # Only the nodes that are in the inventory.
    nodes: Mapping[str, NodeEvidence]
    hosts: Mapping[str, str]
    # What the scheduler host has read.
    output: Output = field(default_factory=Output)
    gaps: Sequence[str] = ()
    ranks_per_node: int = 0

    @property
    def _ended_at(self) -> float:
        """For a job that still runs, when it was asked about."""
        return self.asked_at - (self.job.ended_ago or 0)

    def report(self) -> JobReport:
        job, hint = self.job, self._hint()
        faults = sorted(self._faults(), key=lambda it: (it.node not in hint.nodes, it.clue.at or float("inf")))
        is_hung = job.phase is Phase.RUNNING and self._is_hung(hint, faults)
        verdict, confirmed = self._weigh(hint, faults)
        ended_at = None if job.ended_ago is None else self._ended_at
        # A fault may be older than the job, and a line's time is only as good as its writer.
        signs = [it.at for it in verdict.evidence if it.at and it.at > self.asked_at - job.started_ago]
        report = JobReport(
            job,
            verdict,
            {name: self.nodes[name].verdict if name in self.nodes else "not in the inventory" for name in job.nodes},
            confirmed,
            [name for name, it in self.nodes.items() if it.needs_repair or name in job.unheard],
            is_hung=is_hung,
            asked_at=self.asked_at,
            failed_at=min(filter(None, (*signs, ended_at)), default=None),
            timeline=timeline.build(job, self.asked_at, self.nodes, verdict.evidence),
            paces=[replace(it, node=name) for name, node in self.nodes.items() for it in node.paces],
            gaps=[*self.gaps, *(f"{name}: {it}" for name, node in self.nodes.items() for it in node.files.gaps)][:20],
        )
        report = self._renamed(report)
        return with_stragglers(report) if may_be_slow(report) else report

    def _hint(self) -> JobVerdict:
        """The verdict of what the job itself has written, which its owner could have made up."""
        output, traces, node_at = self.output, Traces(), {}
        for name, node in self.nodes.items():
            output.merge(node.files.output)
            traces.merge(node.files.traces)
            for address in node.addresses:
                # An address that several nodes have, such as a bridge's, names none.
                node_at[address] = "" if address in node_at else name
        node_at = {it: name for it, name in {**self.job.node_at, **node_at}.items() if name}
        layout = Layout(self.job.nodes, self.ranks_per_node, node_at)
        hint = locate(layout, output, traces, next((it.ras for it in self.nodes.values() if it.ras), []))
        hint.nodes = [it for it in hint.nodes if it in self.job.nodes]
        hint.evidence = timeline.on_our_clock(hint.evidence, self.nodes)
        return hint

    def _faults(self) -> Iterator[_Fault]:
        """Those that came early enough to have stopped the job."""
        job = self.job
        is_recent = (job.ended_ago or 0) < _SYMPTOM_EXPLAINS
        for name in job.unheard:
            if name not in self.nodes or self.nodes[name].verdict == NO_ANSWER:
                clue = Clue(name, "the node answers neither us nor the scheduler", "scheduler")
                yield from [_Fault(name, clue, True)] * is_recent
        for name, node in self.nodes.items():
            for event in (it for it in node.events if it.is_fault):
                at = node.time_of(event)
                is_early = is_recent if at is None else at < self._ended_at + _AFTER_THE_END
                if is_early or job.phase is Phase.RUNNING:
                    yield _Fault(name, Clue(name, event.message, "node", at=at), event.hangs_jobs)

    def _is_hung(self, hint: JobVerdict, faults: Sequence[_Fault]) -> bool:
        """A job may be at work although it is quiet or has printed an error, so a fault must stop jobs too."""
        quiet_for = min((it.files.quiet_for for it in self.nodes.values() if it.files.quiet_for), default=0)
        signs = (
            quiet_for > (_QUIET_FOR if hint.cause in QUIET else _QUIET_AFTER_AN_ERROR),
            any(it.is_stalled for it in self.nodes.values()),
            any(it.source == "NCCL RAS" for it in hint.evidence),
            any(it.clue.source == "scheduler" for it in faults),
        )
        return any(signs) and any(it.hangs_jobs for it in faults)

    def _weigh(self, hint: JobVerdict, faults: Sequence[_Fault]) -> tuple[JobVerdict, list[str]]:
        """The verdict, and the suspects that are confirmed."""
        job = self.job
        if hint.cause in QUIET and job.phase is Phase.COMPLETED:
            return replace(hint, summary="The job has completed, and shows no error.", advice=""), []
        if hint.cause in QUIET and job.phase is Phase.CANCELLED and not any(it.hangs_jobs for it in faults):
            summary, clue = f"The job was ended as {job.state}.", Clue(None, f"its state is {job.state}", "scheduler")
            hint = JobVerdict(Blame.SCHEDULER, "cancelled", Confidence.HIGH, summary, "", evidence=[clue])
        if hint.cause in QUIET and job.state == "OUT_OF_MEMORY":
            summary, clue = "The job ran out of host memory.", Clue(None, f"its state is {job.state}", "scheduler")
            hint = JobVerdict(Blame.JOB, "host_oom", Confidence.HIGH, summary, "Ask for more.", evidence=[clue])
        causes = [it for it in faults if self._explains(it, hint)]
        nodes = list(dict.fromkeys(it.node for it in causes))
        # Where the output has no suspect, its lines are those of victims, and one shows enough.
        evidence = [*(it.clue for it in causes[:_CLUES]), *hint.evidence[: _CLUES if hint.nodes else 1]]
        if len(nodes) > 2 and 2 * len(nodes) > len(job.nodes):
            summary = f"{len(nodes)} of the job's {len(job.nodes)} nodes have a fault, so they may share one cause."
            advice = "Check what they share: a switch, the power or a file server."
            return JobVerdict(Blame.UNKNOWN, "shared_cause", Confidence.LOW, summary, advice, evidence=evidence), []
        if not nodes:
            return self._unconfirmed(hint), []
        is_certain = causes[0].hangs_jobs or nodes[0] in hint.nodes
        ranks = hint.ranks if nodes[0] in hint.nodes else []
        summary = f"{self.hosts.get(nodes[0], nodes[0])} has failed: {causes[0].clue.message}."
        advice = "The job itself is not at fault. Run it again from its last checkpoint, on other nodes."
        confidence = Confidence.HIGH if is_certain else Confidence.MEDIUM
        return JobVerdict(Blame.NODE, "node_fault", confidence, summary, advice, nodes, ranks, evidence), nodes

    def _explains(self, fault: _Fault, hint: JobVerdict) -> bool:
        if self.job.phase is Phase.RUNNING:
            return fault.hangs_jobs
        if hint.blame is Blame.SCHEDULER and hint.confidence is not Confidence.LOW:
            # A job that hangs on a fault runs into its time limit, or its owner cancels it.
            return fault.hangs_jobs and (fault.clue.at or float("inf")) < self._ended_at
        if hint.blame is Blame.JOB:
            # A lost drive looks like a missing file, and bad memory like a crash, but only on that node.
            where = {it.node for it in hint.evidence if it is hint.evidence[0] or it.rank in hint.ranks}
            if hint.confidence is Confidence.LOW:
                return fault.hangs_jobs or where == {fault.node}
            return hint.confidence is Confidence.MEDIUM and where == {fault.node}
        return fault.hangs_jobs or fault.node in hint.nodes or not hint.nodes

    def _unconfirmed(self, hint: JobVerdict) -> JobVerdict:
        """Adds what the nodes say to the job's own verdict."""
        well = [name for name, it in self.nodes.items() if it.verdict in WELL]
        if hint.blame is Blame.NODE and hint.nodes:
            if not set(hint.nodes) <= set(well):
                return hint
            summary = f"{hint.summary} That node itself shows no fault."
            return replace(hint, summary=summary, confidence=Confidence.LOW, advice="Test it once it is idle.")
        count = len(self.job.nodes)
        said = f"All {count} nodes are" if len(well) == count > 1 else f"{len(well)} of its {count} nodes are"
        return replace(hint, summary=f"{hint.summary} {said} well.") if well else hint

    def _renamed(self, report: JobReport) -> JobReport:
        def name(node: str) -> str:
            return self.hosts.get(node, node)

        for clue in {id(it): it for it in (*report.verdict.evidence, *report.timeline)}.values():
            clue.node = clue.node and name(clue.node)
        for pace in report.paces:
            pace.node = name(pace.node)
        report.verdict.nodes = list(map(name, report.verdict.nodes))
        report.nodes = {name(node): it for node, it in report.nodes.items()}
        report.confirmed, report.faulty = list(map(name, report.confirmed)), list(map(name, report.faulty))
        return report


def may_be_slow(report: JobReport) -> bool:
    return report.job.phase is Phase.RUNNING and report.verdict.blame is not Blame.NODE
