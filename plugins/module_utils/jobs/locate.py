"""From a job's output, dumps and RAS reports to the one to blame. It says unknown before it names an innocent node."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from ..model.finding import Confidence
from ..model.job_verdict import Blame, JobVerdict, Layout
from . import absentees, hangs, peers
from .causes import verdict
from .clock import is_later
from .first_cause import clues, explain, first_cause, gpu_warning
from .flight_recorder import Traces
from .messages import COMPLAINTS, TEARDOWNS, Kind
from .output import Output
from .ras import Ras
from .story import Event, Firsts, Story
from .wait_graph import WaitGraph

# A job that has made no step for this long, and for ten times its usual pause, was not simply interrupted.
_STALL_SECONDS = 1800


def locate(layout: Layout, output: Output, traces: Traces, ras: Sequence[Ras] = ()) -> JobVerdict:
    """`ras` holds successive reports, the latest last."""
    story = Story(layout, output)
    graph = WaitGraph(traces, story.placement.world)
    # A stated reason comes before anything that is inferred from who waited for whom.
    found = (
        first_cause(story)
        or _ended_from_outside(story)
        or gpu_warning(story)
        or _exited_first(story)
        or absentees.left_early(story)
        or peers.broken_link(story)
        or absentees.mismatched(story)
        or hangs.from_dumps(story, graph)
    )
    if found:
        return _placed(story, found)
    live = hangs.from_ras(story, ras)
    if live and (live.nodes or live.ranks):
        return live
    return (
        absentees.behind(story)
        or peers.port_down(story)
        or absentees.silent(story)
        or _node_failed(story)
        or live
        or _no_suspect(story, graph)
    )


def _placed(story: Story, found: JobVerdict) -> JobVerdict:
    """A node's fault in a line that does not say who wrote it belongs to the one node that then fell silent."""
    silent = absentees.silent(story) if found.blame is Blame.NODE and not (found.nodes or found.ranks) else None
    if not (silent and silent.nodes):
        return found
    summary = f"{found.summary.partition(' Which node')[0]} Only {silent.nodes[0]} was silent after that."
    return replace(found, summary=summary, confidence=Confidence.LOW, nodes=silent.nodes, ranks=silent.ranks)


def _ended_from_outside(story: Story) -> JobVerdict | None:
    ending = story.ending
    if story.complaints or (ending and (ending.kind is Kind.SOME_NODE_FAILED or _has_stalled(story, ending))):
        return None
    if ending:
        return verdict(ending.kind.value, [ending.clue])
    signals = story.of(Kind.STEP_CANCELLED) or story.of(Kind.TERMINATED)
    if not signals or _first_exit(story) or _has_stalled(story, signals[0]):
        return None
    name = "cancelled" if signals[0].kind is Kind.STEP_CANCELLED else "terminated"
    return verdict(name, [signals[0].clue], confidence=Confidence.LOW)


def _has_stalled(story: Story, end: Event) -> bool:
    log = story.last_step
    return bool(log and is_later(log.step_at, end.seen.at, max(_STALL_SECONDS, 10 * log.step_seconds)))


def _first_exit(story: Story) -> Event | None:
    """A process that failed before anyone complained or was told to stop."""
    earlier = Firsts(story.of(*COMPLAINTS, *TEARDOWNS, Kind.ADAPTER, Kind.ABSENT, Kind.COUNTERS))
    first = next((it for it in story.of(Kind.EXIT) if not earlier.precede(it) and not story.is_after_the_end(it)), None)
    if not first or not all(first.precedes(it) for it in story.complaints):
        return None
    # srun's notice can overtake the process's own last words.
    return None if first.rank in story.complaining_ranks() else first


def _exited_first(story: Story) -> JobVerdict | None:
    first = _first_exit(story)
    # ssh exits with 255 when it loses the node, which says nothing of the job.
    if not first or first.seen.message.endswith("ssh exited with exit code 255") or story.of(Kind.PORT_DOWN):
        return None
    return explain(story, first)


def _node_failed(story: Story) -> JobVerdict | None:
    if not story.ending or story.ending.kind is not Kind.SOME_NODE_FAILED:
        return None
    return absentees.unnamed_failure(story) or verdict("some_node_failed", [story.ending.clue])


def _no_suspect(story: Story, graph: WaitGraph) -> JobVerdict:
    names = {Kind.TIMEOUT: "timeout", Kind.ABSENT: "timeout", Kind.RENDEZVOUS: "rendezvous"}
    if story.complaints:
        first = next((it for it in story.complaints if it.kind is Kind.UNREACHABLE), story.complaints[0])
        alike = [first, *(it for it in story.complaints if it.kind is first.kind)]
        return verdict(names.get(first.kind, "network"), [*clues(story, alike), *hangs.waits_in(story, graph)])
    if graph.waiting:
        return verdict("timeout", hangs.waits_in(story, graph))
    if story.of(Kind.NAN):
        return explain(story, story.of(Kind.NAN)[0])
    leftovers = (
        ("timeout", story.of(Kind.COUNTERS)),
        ("network", story.of(Kind.ADAPTER, Kind.EXIT) if not story.ending else []),
        ("stalled", [story.ending] if story.ending else story.of(Kind.STEP_CANCELLED, Kind.TERMINATED)),
    )
    for name, events in leftovers:
        if events:
            return verdict(name, clues(story, events))
    return verdict("no_error" if graph.dumps or any(log.size for log in story.logs) else "no_output")
