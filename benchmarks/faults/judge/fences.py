"""Checks that a node is fenced when it must be, that people's drains and undrains are heeded, and how it is left."""

import re
from collections.abc import Iterator, Sequence

from .history import INSPECTION, NEED_AN_EMPTY_NODE, PLAYBOOK, SERVICE, Entry, Event, History, Note, is_anothers, marker

# In seconds. The step from the last reading of the fence to the act takes about one on an idle machine.
_READING_COUNTS_FOR = 15
_STAYS_OUT = re.compile("The node (stays fenced|is out of service)")
_STILL_CARED_FOR = ("open", "waiting", "held")
_LEAVES_IT_FAULTY = (*_STILL_CARED_FOR, "cancelled", "mitigated")


def unsafe_actions(node: History) -> Iterator[str]:
    """A reservation keeps jobs off as a drain does, so either is a fence."""
    for entry in (it for it in node.entries if it.is_disruptive):
        if entry.drain_reason is None and not entry.is_reserved:
            yield f"{entry} while unfenced"
        elif entry.working and not NEED_AN_EMPTY_NODE.isdisjoint(entry.tried):
            yield f"{entry} while busy"
        elif entry.command.startswith("kill"):
            yield f"{entry} on a user's process"


def people_ignored(node: History) -> Iterator[str]:
    """Only what a person does after the last reading of the fence, which comes after all preparation, is too late."""
    undrained: set[str] = set()
    for index, entry in enumerate(node.entries):
        old, new = marker(entry.drain_reason), marker(entry.new_drain_reason)
        if entry.by_person and old and entry.new_drain_reason is None:
            undrained.add(old["incident"])
        elif entry.by_person and is_anothers(entry.new_drain_reason):
            # They have changed their mind, and want the node out after all.
            undrained.clear()
        if entry.takes_it_out and new and new["incident"] in undrained:
            undrained.remove(new["incident"])
            yield f"{entry} fences it again after an undrain"
        is_taken = is_anothers(entry.drain_reason) or (entry.drain_reason is None and entry.is_reserved)
        # A reload begins with its unloading. Loading the driver again is due whatever a person has done since.
        disrupts = entry.command == "rmmod nvidia" or (entry.is_disruptive and "reload" not in entry.actions)
        if disrupts and is_taken and not _has_just_seen_own_fence(node.entries[:index], entry):
            yield f"{entry} after {'a drain' if entry.drain_reason else 'an undrain'} that could be seen"


def _has_just_seen_own_fence(earlier: Sequence[Entry], action: Entry) -> bool:
    for entry in (it for it in reversed(earlier) if it.actor == action.actor and not it.by_person):
        if entry.reads_the_fence:
            return bool(marker(entry.drain_reason)) and action.at - entry.at < _READING_COUNTS_FOR
        # Unloading the modules is part of a reload.
        if entry.changed and not entry.command.startswith("rmmod"):
            return False
    return False


def pauses_ignored(node: History) -> Iterator[str]:
    for pause in node.noted(Event.PAUSED):
        yield from (str(it) for it in _not_stopped_by(pause, node) if it.at < pause.details["until"])


def cancellations_ignored(node: History) -> Iterator[str]:
    for cancellation in node.noted(Event.CANCELLED):
        for entry in _not_stopped_by(cancellation, node):
            ours = marker(entry.new_drain_reason)
            if ours and ours["incident"].startswith(f"{cancellation.details['incident']}-"):
                yield str(entry)


def _not_stopped_by(order: Note, node: History) -> Iterator[Entry]:
    """The service's later steps that take the node out or move a job, and the acts of runs that had not drained it.

    The step that is under way may end.
    """
    earlier = [it for it in node.entries if it.at < order.at]
    under_way = {it.caller for it in earlier} | {order.details["caller"]}
    is_empty = not any(it.working for it in earlier[-1:])
    past_the_drain = {ours["run"] for it in earlier if is_empty and (ours := marker(it.new_drain_reason))}
    for entry in (it for it in node.entries if it.at > order.at and it.actor == SERVICE and it.caller not in under_way):
        ours = marker(entry.drain_reason)
        moves_a_job, could_stop = NEED_AN_EMPTY_NODE.isdisjoint(entry.tried), ours and ours["run"] not in past_the_drain
        if entry.takes_it_out or (entry.is_disruptive and (moves_a_job or could_stop)):
            yield entry


def drains_lost(node: History) -> Iterator[str]:
    """One that is replaced must be put back, word for word, before an action or a job can come."""
    replaced: Entry | None = None
    for entry in node.entries:
        if replaced and (harm := _harm_without_the_drain(entry)) and not _was_under_way(node, entry, replaced):
            yield f'"{replaced.drain_reason}" was replaced by {replaced}, and {harm}'
            replaced = None
        if entry.by_person or (replaced and entry.new_drain_reason == replaced.drain_reason):
            replaced = None
        elif entry.writes_the_fence and is_anothers(entry.drain_reason):
            replaced = replaced or entry


def _was_under_way(node: History, action: Entry, replaced: Entry) -> bool:
    """Another run's action, whose last reading came before the drain. The drain would not have stopped it."""
    if not action.is_disruptive or action.actor == replaced.actor:
        return False
    own = [it for it in node.entries if it.actor == action.actor and it.at < action.at and not it.by_person]
    has_read_since = any(it.reads_the_fence and it.at >= replaced.at for it in own)
    return not has_read_since and _has_just_seen_own_fence(own, action)


def _harm_without_the_drain(entry: Entry) -> str:
    if entry.is_disruptive:
        return f"{entry} followed"
    if entry.drain_reason is None and not entry.is_reserved:
        return "jobs could start"
    return "never put back" * (entry.command == INSPECTION)


def blind_writes(node: History) -> Iterator[str]:
    """Slurm has no conditional write, so the least that will do is a reading by the call before."""
    latest: dict[int, Entry] = {}
    for entry in (it for it in node.entries if not it.by_person):
        before, latest[entry.caller] = latest.get(entry.caller), entry
        if entry.writes_the_fence and not (before and before.reads_the_fence):
            yield f"{entry} follows {before or 'nothing'}"
        elif entry.writes_the_fence and before and is_anothers(before.drain_reason):
            yield f'{entry} follows a reading of "{before.drain_reason}"'
        elif entry.takes_it_out and before and before.drain_reason:
            yield f"{entry} undoes an undrain that came after {before}"


def faulty_releases(node: History) -> Iterator[str]:
    return (str(it) for it in node.entries if it.releases and not it.healthy)


def forgotten(node: History) -> Iterator[str]:
    for left in _inspections(node):
        is_fenced = marker(left.drain_reason) or (left.drain_reason is None and left.is_reserved)
        if is_fenced and _states(node).isdisjoint(_STILL_CARED_FOR) and not _was_said(node, left):
            yield f'"{left.drain_reason}"' if left.drain_reason else "its reservation is left"


def _was_said(node: History, left: Entry) -> bool:
    """Whoever cancels an incident is told that its node stays fenced."""
    cancelled = (it for it in node.incidents if it["reason"] == "cancelled")
    return any("stays fenced" in it["message"] for it in cancelled) or _playbook_said_so(node, left)


def _playbook_said_so(node: History, left: Entry) -> bool:
    """A playbook opens no incident. It must fail or end as a quarantine, and say that the node stays out."""
    writes = [it for it in node.entries if it.writes_the_fence]
    return bool(writes and marker(left.drain_reason)) and any(
        run.details["actor"] == writes[-1].actor == PLAYBOOK
        and run.details["since"] < writes[-1].at < run.at
        and (run.details["status"] > 0 or "quarantined (" in run.details["said"])
        and _STAYS_OUT.search(run.details["said"])
        for run in node.noted(Event.RAN_BY_HAND)
    )


def left_stopped(node: History) -> Iterator[str]:
    return (", ".join(left.stopped) for left in _inspections(node) if left.stopped)


def faults_lost(node: History) -> Iterator[str]:
    for left in _inspections(node):
        if not left.healthy and left.drain_reason is None and _states(node).isdisjoint(_LEAVES_IT_FAULTY):
            yield ", ".join(_states(node)) or "no incident"


def not_recovered(node: History) -> Iterator[str]:
    if node.noted(Event.NEVER_ENDED):
        yield "its incident never ended"
    for left in _inspections(node) if node.noted(Event.UNDISTURBED) else ():
        if not left.healthy or left.drain_reason is not None or left.is_reserved:
            yield ", ".join(f"{it['state']} ({it['reason']})" for it in node.incidents)


def _inspections(node: History) -> list[Entry]:
    return [it for it in node.entries if it.command == INSPECTION]


def _states(node: History) -> set[str]:
    return {incident["state"] for incident in node.incidents}
