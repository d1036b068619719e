"""Finds the error that came first and is no mere consequence of another."""

from __future__ import annotations

from dataclasses import replace

from ..model.finding import Confidence
from ..model.job_verdict import Blame, Clue, JobVerdict
from .causes import CAUSES, verdict
from .messages import COMPLAINTS, DEATHS, Kind
from .story import Event, Firsts, Story, distinct, ranks_of

# No program can cause these.
_CERTAIN = (Kind.ECC, Kind.GPU_LOST, Kind.XID, Kind.WRONG_RESULT, Kind.NODE_FAILURE, Kind.NOT_STARTED)
# These say what went wrong.
_PLAIN = (
    *(Kind.NO_GPU, Kind.DEVICE_ASSERT, Kind.CUDA_OOM, Kind.GPU_TAKEN, Kind.HOST_OOM, Kind.SHARED_MEMORY),
    *(Kind.DISK_FULL, Kind.STORAGE, Kind.MISMATCH, Kind.SETUP, Kind.EXCEPTION),
)
# These are also what a process sees of a fault nearby, which may be reported later.
_VAGUE = (Kind.NVLINK, Kind.KERNEL_FAILED, Kind.ILLEGAL_ACCESS, Kind.NAN, Kind.CUDA_ERROR, Kind.CRASHED, Kind.KILLED)
# Where the order of two errors is not known, the earlier in this list counts.
_CAUSES = (*_CERTAIN, *_PLAIN, *_VAGUE)
# Slurm reports these when the step ends, long after they happened.
_REPORTED_LATE = (Kind.NODE_FAILURE, Kind.HOST_OOM)
# Besides a bug, a lost mount or a bad link raises these.
_SYSTEM_ERRORS = ("OS", "IO", "File", "Import", "Module", "Permission", "Connection", "Time", "Read", "Unpickling")
_MOST_RANKS_ON_A_NODE = 8


def first_cause(story: Story) -> JobVerdict | None:
    causes = _causes(story)
    if not causes:
        return None
    return explain(story, _behind(story, _earliest(causes), causes))


def gpu_warning(story: Story) -> JobVerdict | None:
    """A GPU fault that was only warned of, when no step and no other cause follows."""
    kinds = (Kind.ECC, Kind.GPU_LOST, Kind.XID, *[Kind.NO_GPU] * bool(story.complaints))
    found = [explain(story, it[0]) for it in map(story.of, kinds) if it and not story.is_after_the_end(it[0])]
    return next((it for it in found if it.nodes), None)


def explain(story: Story, first: Event) -> JobVerdict:
    alike = [it for it in story.of(first.kind) if it.seen.is_warning <= first.seen.is_warning and it is not first]
    if CAUSES[first.kind.value].blame is Blame.NODE:
        return _of_a_node(story, [first, *alike])
    if first.kind is Kind.EXCEPTION:
        alike = [it for it in alike if it.seen.detail == first.seen.detail]
    elif first.kind in DEATHS:
        alike = [it for it in alike if it.node == first.node or not first.node]
        alike = [it for it in alike if not story.teardowns.precede(it)]
    events = [first, *alike]
    nodes, ranks = distinct(it.node for it in events), ranks_of(events)
    if first.kind is Kind.NAN and _is_one_nodes_nan(story, events):
        return verdict("gpu_wrong_result", clues(story, events), nodes=nodes, ranks=ranks, confidence=Confidence.LOW)
    if first.kind is Kind.HOST_OOM and not ranks:
        ranks = ranks_of(it for it in story.of(Kind.KILLED) if it.node in nodes and not story.teardowns.precede(it))
    confidence = _confidence(story, first, nodes)
    name, detail = first.kind.value, first.seen.detail
    return verdict(name, clues(story, events), nodes=nodes, ranks=ranks, confidence=confidence, detail=detail)


def clues(story: Story, events: list[Event]) -> list[Clue]:
    """The first line, two more from other nodes, and the first complaint that followed."""
    chosen = {events[0].node: events[0]}
    for event in events:
        if len(chosen) < 3 and event.node and event.seen.message:
            chosen.setdefault(event.node, event)
    shown = list(chosen.values())
    return [it.clue for it in (*shown, *(it for it in story.complaints[:1] if it not in shown))]


def _causes(story: Story) -> list[Event]:
    complaints = story.of(*COMPLAINTS)
    waits = Firsts(it for it in complaints if it.kind in (Kind.TIMEOUT, Kind.UNREACHABLE))
    own: dict[tuple[object, bool], Event] = {}
    for event in reversed(complaints):
        own[event.speaker, False] = event
        if event.kind is Kind.TIMEOUT:
            own[event.speaker, True] = event

    def follows(it: Event) -> bool:
        if it.kind is Kind.NODE_FAILURE and story.ending and story.ending.kind is Kind.SOME_NODE_FAILED:
            return False
        if story.is_after_the_end(it):
            return True
        if it.kind in _CERTAIN or it.kind in _REPORTED_LATE:
            return False
        # NCCL's general error comes before its reason, so only a timeout explains an error that gives a reason.
        complaint = own.get((it.speaker, it.kind is not Kind.EXCEPTION and it.kind not in DEATHS))
        if story.teardowns.precede(it) or (complaint and complaint.precedes(it)):
            return True
        return (it.kind in _VAGUE or it.rank is None) and waits.precede(it)

    return [it for it in story.of(*_CAUSES) if not it.seen.is_warning and not follows(it)]


def _earliest(events: list[Event]) -> Event:
    firsts = list({it.file: it for it in reversed(events)}.values())
    earlier = Firsts(firsts)
    unexplained = [it for it in firsts if not earlier.precede(it)] or firsts
    return min(unexplained, key=lambda it: (_CAUSES.index(it.kind), it.seen.at or 0, it.file))


def _behind(story: Story, first: Event, causes: list[Event]) -> Event:
    """The fault that `first` is a sign of, or else itself."""
    warned = [it for it in story.of(*_CERTAIN, Kind.NO_GPU) if it.seen.is_warning and it.node == first.node]
    certain = [it for it in causes if it.kind in _CERTAIN]
    if first.kind in _VAGUE:
        plain = (Kind.DEVICE_ASSERT, Kind.HOST_OOM, Kind.SHARED_MEMORY)
        better = [*certain, *(it for it in warned if it.kind is not Kind.NO_GPU)]
        better += [it for it in causes if it.kind in plain]
        if first.kind is Kind.CUDA_ERROR or first.kind in DEATHS:
            better += [it for it in causes if it.node == first.node and it.kind not in (Kind.CUDA_ERROR, *DEATHS)]
    elif first.kind is Kind.EXCEPTION:
        is_fatal = _ended_its_process(story, first)
        better = [it for it in certain if not is_fatal or it.node == first.node]
        alike = [it for it in story.of(Kind.EXCEPTION) if it.seen.detail == first.seen.detail]
        if not any(story.is_wide(distinct(it.node for it in same)) for same in (story.of(Kind.NO_GPU), alike)):
            better += [it for it in warned if it.kind is Kind.NO_GPU]
        better += [it for it in causes if it.speaker == first.speaker and it.kind is not Kind.EXCEPTION][:1]
        better = [it for it in better if it.kind not in DEATHS]
    else:
        better = []
    return better[0] if better else first


def _ended_its_process(story: Story, raised: Event) -> bool:
    """PyTorch puts the rank before a traceback only if nothing caught it."""
    if raised.seen.rank is not None:
        return True
    return any(raised.precedes(it) and raised.node in (it.node, None) for it in story.of(Kind.EXIT))


def _confidence(story: Story, first: Event, nodes: list[str]) -> Confidence | None:
    message = first.seen.message
    if first.kind is Kind.EXCEPTION:
        is_doubtful = first.seen.detail.startswith(_SYSTEM_ERRORS) or "cuda" in message.lower() or "worker" in message
        return Confidence.MEDIUM if is_doubtful or not _ended_its_process(story, first) else None
    if first.kind is Kind.CUDA_OOM and "CUDA out of memory" not in message:
        return Confidence.MEDIUM  # A GPU that holds a dead process's memory gives the other forms too.
    if first.kind is Kind.DISK_FULL and "quota" in message:
        return Confidence.HIGH
    return Confidence.LOW if first.kind is Kind.NAN and len(nodes) < 2 else None


def _is_one_nodes_nan(story: Story, events: list[Event]) -> bool:
    """Bad data would return at the same iteration after a restart. A bad GPU returns at another, on the same node."""
    lines = [*(it for log in story.logs for it in log.earlier_nans), *(it.seen for it in events)]
    nodes = {story.placement.node_named(it.host) for it in lines}
    iterations = {it.detail for it in lines}
    return len(nodes) == 1 < len(story.nodes) and None not in nodes and "" not in iterations and len(iterations) > 1


def _of_a_node(story: Story, events: list[Event]) -> JobVerdict:
    first = events[0]
    if not any(it.node or it.rank is not None for it in events) and not first.seen.named:
        events = [_placed(story, first, events), *events[1:]]
    nodes, ranks, shown = distinct(it.node for it in events), ranks_of(events), clues(story, events)
    is_wide = story.is_wide(nodes) or (not nodes and len(ranks) > _MOST_RANKS_ON_A_NODE)
    if first.kind is Kind.NO_GPU and (is_wide or len(story.layout.nodes) == 1 or not (nodes or ranks)):
        return verdict("job_setup", shown, ranks=ranks, nodes=nodes, confidence=Confidence.LOW)
    if first.kind is Kind.KERNEL_FAILED and is_wide:
        return verdict("illegal_access", shown, ranks=ranks, confidence=Confidence.LOW)
    # Over NVLink a fault shows on its neighbours too, and storage is shared.
    if is_wide or (len(nodes) > 1 and first.kind in (*_VAGUE, Kind.STORAGE)):
        return verdict("widespread", shown)
    found = verdict(first.kind.value, shown, nodes=nodes, ranks=ranks, detail=first.seen.detail)
    if first.kind is Kind.STORAGE and len(ranks) < 2:
        # One rank may have met one bad file.
        return replace(found, blame=Blame.UNKNOWN, nodes=[], advice="Check that file, and the node's mounts.")
    return found if events[0] is first else replace(found, confidence=Confidence.LOW)


def _placed(story: Story, first: Event, events: list[Event]) -> Event:
    """Older PyTorch without srun's labels says nothing of who speaks."""
    raised = sum(it.seen.count for it in events if it.seen.is_raised)
    if raised > (story.layout.ranks_per_node or _MOST_RANKS_ON_A_NODE):
        return first
    death = story.lone_death_after(first)
    return replace(first, node=death.node, rank=death.rank) if death else first
