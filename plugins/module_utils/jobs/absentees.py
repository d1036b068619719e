"""Finds, in the output alone, the ranks that the others timed out waiting for."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from ..model.finding import Confidence
from ..model.job_verdict import Clue, JobVerdict
from .causes import verdict
from .first_cause import clues
from .messages import COMPLAINTS, DEATHS, ENDINGS, TEARDOWNS, Kind
from .story import Event, Firsts, Story, ranks_of

_DEFAULT_GROUP = "0"
_SAME_SIZE = frozenset({"ALLREDUCE", "BROADCAST", "_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE"})
_BETWEEN_TWO = frozenset({"SEND", "RECV", "COALESCED"})


class _Counters(NamedTuple):
    group: str
    enqueued: int
    completed: int
    event: Event


def waiting_ranks(story: Story) -> set[int]:
    """Those that say themselves that they waited for another."""
    waiting = ranks_of(story.of(Kind.TIMEOUT, Kind.UNREACHABLE, Kind.RENDEZVOUS))
    return {*waiting, *ranks_of(it.event for it in _counters(story) if it.enqueued > it.completed)}


def blame_ranks(story: Story, ranks: list[int], shown: Sequence[Clue], confidence: Confidence) -> JobVerdict:
    """The verdict on ranks that others waited for. It is their node's fault only if nothing else kept them."""
    # A traceback whose last line is cut off, or has no known form, still shows that the rank's own code failed.
    complaints, complained = Firsts(story.complaints), story.complaining_ranks()
    for it in story.of(Kind.TRACEBACK):
        if it.rank in ranks and it.rank not in complained and not complaints.precede(it):
            found = [it.clue, *shown]
            return verdict("python_exception", found, ranks=[it.rank], confidence=Confidence.LOW, detail="an exception")
    # Rank 0 often has work of its own, such as writing a checkpoint.
    busy = [it for it in story.of(Kind.BUSY) if it.rank in ranks or (ranks == [0] and it.rank is None)]
    if busy and len(ranks) == 1:
        return verdict("rank_busy", [busy[-1].clue, *shown], ranks=ranks)
    confidence = Confidence.LOW if ranks == [0] else confidence
    return verdict("rank_behind", shown, nodes=story.nodes_of(ranks), ranks=ranks, confidence=confidence)


def left_early(story: Story) -> JobVerdict | None:
    """Some ranks ended in an orderly way, and only then did others complain."""
    earlier = Firsts(story.of(*COMPLAINTS, *TEARDOWNS, *ENDINGS))
    left = [it for it in story.of(Kind.LEFT) if it.rank is not None and not earlier.precede(it)]
    if not (left and story.complaints and left[0].precedes(story.complaints[0])):
        return None
    # Where most nodes have one, or one complains afterwards, only an earlier program of the job's script has ended.
    ranks = ranks_of(left)
    if story.is_wide(story.nodes_of(ranks)) or story.complaining_ranks().intersection(ranks):
        return None
    return verdict("rank_left", clues(story, left), ranks=ranks)


def mismatched(story: Story) -> JobVerdict | None:
    """Two ranks of one group timed out in different collectives with the same number."""
    pending = {it.event.rank: it.group for it in _counters(story) if it.enqueued > it.completed}
    first: dict[tuple[str, str], tuple[str, str, Event]] = {}
    for event in story.complaints:
        number, operation, size = [*event.seen.detail.split(), "", "", ""][:3]
        # The line itself names no group, but the default one is the only one in which the two ranks agree.
        is_default = event.rank is not None and event.rank == event.seen.group_rank
        group = pending.get(event.rank) or (_DEFAULT_GROUP if is_default else None)
        if event.kind is not Kind.TIMEOUT or not operation or operation in _BETWEEN_TWO or not group:
            continue
        other_operation, other_size, other = first.setdefault((group, number), (operation, size, event))
        sizes_differ = operation in _SAME_SIZE and size and other_size and size != other_size
        if (operation != other_operation or sizes_differ) and other.rank != event.rank:
            return verdict("mismatched_collectives", [other.clue, event.clue])
    return None


def behind(story: Story) -> JobVerdict | None:
    """By the counters that every rank prints when one has timed out, or by PyTorch's own naming."""
    waiting = waiting_ranks(story)
    idle, waits = _idle_ranks(story, waiting)
    ranks = ranks_of(idle)
    if len(ranks) > len(waiting):
        if len(story.nodes_of(ranks)) == 1 < len(story.nodes) and len(ranks) + len(waiting) < story.placement.world:
            return _suspect(story, ranks, [idle[0].clue, waits[0].clue], Confidence.LOW)
        return verdict("rank_ahead", [waits[0].clue, idle[0].clue], ranks=ranks_of(waits))
    if ranks:
        return _suspect(story, ranks, [idle[0].clue, waits[0].clue], Confidence.MEDIUM)
    named = [it for it in story.complaints if it.kind is Kind.ABSENT]
    absent = sorted({int(rank[:9]) for it in named for rank in it.seen.detail.replace(",", " ").split()} - waiting)
    return _suspect(story, absent, [named[0].clue], Confidence.LOW) if absent else None


def silent(story: Story) -> JobVerdict | None:
    """All but one node's ranks complained. That shows only in output that is there to its end."""
    if not story.complaints or not story.of(*DEATHS, *TEARDOWNS, *ENDINGS):
        return None
    return _silent_ranks(story) or _silent_node(story)


def _counters(story: Story) -> list[_Counters]:
    found = []
    for event in story.of(Kind.COUNTERS):
        enqueued, completed, group = [*event.seen.detail.split(), _DEFAULT_GROUP][:3]
        if event.rank is not None and not story.is_after_the_end(event):
            found.append(_Counters(group, max(int(enqueued), 0), max(int(completed), 0), event))
    return found


def _idle_ranks(story: Story, waiting: set[int]) -> tuple[list[Event], list[Event]]:
    """The lines of ranks that have not entered a collective for which others wait, and those others' lines."""
    counters = _counters(story)
    pending = [it for it in counters if it.enqueued > it.completed]
    reached: dict[str, int] = {}
    for it in pending:
        reached[it.group] = max(reached.get(it.group, 0), it.completed)
    timeouts = [it for it in story.of(Kind.TIMEOUT) if it.seen.detail and it.rank == it.seen.group_rank]
    numbers = set() if pending else {it.seen.detail.split()[0] for it in timeouts}
    idle = [
        it
        for it in counters
        if it.event.rank not in waiting
        and (it.enqueued <= reached.get(it.group, -1) or str(it.enqueued + 1) in numbers)
    ]
    groups = {it.group for it in idle}
    return [it.event for it in idle], [it.event for it in pending if it.group in groups] or timeouts


def _suspect(story: Story, ranks: list[int], shown: list[Clue], confidence: Confidence) -> JobVerdict | None:
    """The output has only some groups' counters. So of laggards on several nodes, most may be waiting elsewhere."""
    if len(story.nodes_of(ranks)) > 1 or len(ranks) > max(story.layout.ranks_per_node, 8):
        return verdict("timeout", shown)
    found = blame_ranks(story, ranks, shown, confidence)
    return verdict("timeout", shown, ranks=ranks) if ranks == [0] and found.cause == "rank_behind" else found


def _silent_ranks(story: Story) -> JobVerdict | None:
    timeouts, world = story.of(Kind.TIMEOUT), story.placement.world
    if not any(it.kind is Kind.TIMEOUT for it in story.complaints):
        return None
    heard = waiting_ranks(story) | story.complaining_ranks()
    # A group with more than half of the ranks is the whole job, so its numbers are the job's.
    heard.update(it.seen.group_rank for it in timeouts if it.rank is None and it.seen.group_rank is not None)
    missing = [rank for rank in range(world) if rank not in heard]
    nodes = story.nodes_of(missing)
    if len(nodes) != 1 or 2 * len(missing) >= world or not story.has_output_of(nodes[0]):
        return None
    # torchrun kills the other ranks of a node when the first gives up, perhaps before they could say so too.
    died = [it for it in story.of(*DEATHS) if it.node]
    if died and died[0].node == nodes[0] and len(missing) > 1:
        return None
    return _suspect(story, missing, clues(story, timeouts), Confidence.LOW)


def _silent_node(story: Story) -> JobVerdict | None:
    """Every other node has both complained and exited."""
    complained = {it.node for it in story.of(*COMPLAINTS)}
    exited = {it.node for it in story.of(*DEATHS, Kind.TERMINATED)}
    rest = [node for node in story.layout.nodes if node not in complained or node not in exited]
    if len(rest) != 1 or len(story.layout.nodes) < 3 or not story.has_output_of(rest[0]):
        return None
    # srun's word that it has killed the node's task in the end is not the node's own.
    own = [it for it in story.events if it.node == rest[0] and not (it.seen.named and story.teardowns.precede(it))]
    if any(it.kind not in (Kind.BUSY, Kind.STEP_CANCELLED, *ENDINGS) for it in own):
        return None
    return verdict("node_silent", clues(story, story.complaints), nodes=rest)


def unnamed_failure(story: Story) -> JobVerdict | None:
    """Slurm says that a node failed, and has the exit of every node but one."""
    exited = story.of(*DEATHS, Kind.TERMINATED)
    heard = {it.node for it in (*exited, *story.of(*COMPLAINTS))}
    rest = [node for node in story.layout.nodes if node not in heard]
    if not story.ending or len(rest) != 1 or not exited:
        return None
    shown = [story.ending.clue, *clues(story, exited)]
    return verdict("node_failure", shown, nodes=rest, confidence=Confidence.LOW)
