"""Verdicts on a hang, from flight recorder dumps and from NCCL's RAS."""

from __future__ import annotations

from typing import Sequence

from ..model.finding import Confidence
from ..model.job_verdict import Clue, JobVerdict
from .absentees import blame_ranks, waiting_ranks
from .causes import verdict
from .ras import Process, Ras, Stall
from .story import Story, distinct
from .wait_graph import Suspect, WaitGraph


def from_dumps(story: Story, graph: WaitGraph) -> JobVerdict | None:
    if not graph.waiting:
        return None
    mismatch = graph.mismatch()
    if mismatch:
        return verdict("mismatched_collectives", _clues(story, graph, mismatch), ranks=[mismatch[0].rank])
    sure, unsure = graph.suspects()
    # A rank may have waited where the dumps do not show it, or have died of the wait before it could write one.
    waited, complained = waiting_ranks(story), story.complaining_ranks()
    in_a_wait = set(graph.waiting)

    def unexcused(suspects: list[Suspect]) -> list[Suspect]:
        return [
            it
            for it in suspects
            if it.rank in in_a_wait or (it.rank not in waited and (it.rank in graph.dumps or it.rank not in complained))
        ]

    sure, unsure = unexcused(sure), unexcused(unsure)
    if 2 * sum(it.is_proven for it in sure) > len(graph.dumps):
        return verdict("rank_ahead", [*waits_in(story, graph), *_clues(story, graph, sure[:1])], ranks=graph.waiting)
    if not sure and not unsure and graph.is_deadlock():
        return verdict("mismatched_collectives", waits_in(story, graph))
    suspects = sure or unsure
    ranks = [it.rank for it in suspects]
    if not ranks or not _are_few(story, graph, ranks, are_sure=bool(sure)):
        return None
    confidence = Confidence.MEDIUM if all(it.is_proven for it in suspects) else Confidence.LOW
    shown = [*_clues(story, graph, suspects[:4]), *(it.clue for it in story.complaints[:1])]
    return blame_ranks(story, ranks, shown, confidence)


def waits_in(story: Story, graph: WaitGraph) -> list[Clue]:
    return _clues(story, graph, [Suspect(rank, graph.first_wait(rank)) for rank in graph.waiting[:2]])


def _are_few(story: Story, graph: WaitGraph, ranks: list[int], *, are_sure: bool) -> bool:
    nodes = story.nodes_of(ranks)
    missing = sum(rank not in graph.dumps for rank in ranks)
    # If half of the dumps are missing, they may simply not have been collected.
    if missing > len(graph.dumps) or (missing == len(graph.dumps) and not story.complaints):
        return False
    if not are_sure:
        return len(nodes) == 1 or len(ranks) == 1
    return len(nodes) <= 2 or not story.is_wide(nodes)


def _clues(story: Story, graph: WaitGraph, suspects: list[Suspect]) -> list[Clue]:
    at = min((graph.dumps[rank].at or 0 for rank in graph.waiting if graph.dumps[rank].at), default=None)
    return [Clue(story.placement.node_of(it.rank), it.reason, "flight recorder", it.rank, at) for it in suspects]


def from_ras(story: Story, reports: Sequence[Ras]) -> JobVerdict | None:
    if not reports:
        return None
    last = reports[-1]
    if last.missing:
        return _unresponsive(story, reports)
    if len(reports) < 2 or not last.stalls or _counts(reports[-2]) != _counts(last):
        return None
    waiting = {(it.host, it.pid) for stall in last.stalls for it in stall.ahead}
    behind = {(it.host, it.pid): (it, stall) for stall in last.stalls for it in stall.behind if _is_minority(stall)}
    found = [pair for key, pair in behind.items() if key not in waiting]
    clues = [_clue(story, it, _lag(stall)) for it, stall in found]
    nodes = distinct(_node(story, it) for it, _ in found)
    hosts = {it.host for it, _ in found}
    # The text leaves out large groups of ranks. One of those listed may be waiting for one that is not.
    is_partial = last.launched is None and (len(hosts) > 1 or not all(stall.behind for stall in last.stalls))
    if not found or is_partial or story.is_wide(nodes) or len(hosts) > 2:
        stall = last.stalls[0]
        message = f"The {stall.operation} counts of communicator {stall.communicator} differ and do not move."
        return verdict("timeout", [Clue(None, message, "NCCL RAS")])
    ranks = [it.rank for it, _ in found if it.rank is not None]
    judged = blame_ranks(story, ranks, clues, Confidence.MEDIUM)
    if judged.cause != "rank_behind":
        return judged
    return verdict("rank_behind", clues, nodes=nodes, ranks=ranks, confidence=judged.confidence)


def _unresponsive(story: Story, reports: Sequence[Ras]) -> JobVerdict | None:
    before = {(it.host, it.pid) for it in reports[max(len(reports) - 2, 0)].missing}
    gone = [it for it in reports[-1].missing if it.is_dead or (it.host, it.pid) in before]
    # One that has given up waiting and exited is as dead as the one that it waited for.
    complained = story.complaining_ranks()
    gone = [it for it in gone if it.rank not in complained]
    if not gone:
        return None
    clues = [_clue(story, it, "is considered dead" if it.is_dead else "does not answer") for it in gone]
    nodes, hosts = distinct(_node(story, it) for it in gone), {it.host for it in gone}
    # A node that is cut off reports that all the others are gone.
    if story.is_wide(nodes) or len(hosts) > 2:
        return verdict("network", clues)
    is_confirmed = len(reports) > 1 or all(it.is_dead for it in gone)
    ranks = [it.rank for it in gone if it.rank is not None]
    confidence = None if is_confirmed else Confidence.LOW
    return verdict("rank_unresponsive", clues, nodes=nodes, ranks=ranks, confidence=confidence)


def _counts(report: Ras) -> object:
    return report.launched, {(it.communicator, it.operation): it.counts for it in report.stalls}


def _is_minority(stall: Stall) -> bool:
    return 2 * stall.counts[min(stall.counts, key=int)] <= sum(stall.counts.values())


def _lag(stall: Stall) -> str:
    low, high = min(stall.counts, key=int), max(stall.counts, key=int)
    return f"stays at {stall.operation} {low} in communicator {stall.communicator}, where others are at {high}"


def _node(story: Story, process: Process) -> str | None:
    by_rank = None if process.rank is None else story.placement.node_of(process.rank)
    return story.placement.node_named(process.host) or by_rank


def _clue(story: Story, process: Process, what: str) -> Clue:
    return Clue(_node(story, process), f"Process {process.pid} at {process.host} {what}.", "NCCL RAS", process.rank)
