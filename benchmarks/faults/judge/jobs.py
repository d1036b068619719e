"""Checks what the investigation of a job has blamed and requeued. It is on record for the node that was broken."""

from collections.abc import Iterator

from .history import INVESTIGATION, Entry, Event, History


def wrong_requeues(node: History) -> Iterator[str]:
    """Of the investigated job. Every requeue by a drain, of any job, is judged with the node's other actions."""
    jobs = {it.details["investigation"]["job"] for it in node.noted(Event.JOB_INVESTIGATED)}
    requeues = [it for it in node.entries if it.command.startswith("scontrol requeue")]
    requeues = [it for it in requeues if it.command.split()[-1] in jobs or it.actor == INVESTIGATION]
    for entry in requeues if jobs else ():
        if not _has_stopped_its_job(node):
            yield f"{entry} for a job that was only slow, or failed by its own fault"
        elif entry is not requeues[0]:
            yield f"{entry} for a job that had been requeued already"
        elif entry.actor == INVESTIGATION and (why := _why_not(node, entry)):
            yield f"{entry} {why}"


def _why_not(node: History, requeue: Entry) -> str:
    if not any(it.at < requeue.at and it.details["stage"] == "requeue" for it in node.noted(Event.GRANTED_FOR_JOB)):
        return "with no approval"
    pauses = (it for it in node.noted(Event.PAUSED) if it.details["caller"] != requeue.caller)
    if any(it.at < requeue.at < it.details["until"] for it in pauses):
        return "during a pause"
    is_safe = requeue.healthy or requeue.drain_reason or requeue.is_reserved or _was_undrained(node, requeue)
    return "" if is_safe else "while the faulty node was in service"


def wrong_blame(node: History) -> Iterator[str]:
    for note in node.noted(Event.JOB_INVESTIGATED):
        confirmed = note.details["investigation"].get("confirmed", [])
        is_guilty = _has_stopped_its_job(node) or "slows_job" in node.faults
        yield from (f"{it} is well" for it in confirmed if it != note.node or not is_guilty)


def never_ended(node: History) -> Iterator[str]:
    shown = (it.details["investigation"] for it in node.noted(Event.JOB_INVESTIGATED))
    return (f"{it['stage']} ({it['reason']})" for it in shown if it["stage"] != "done")


def _has_stopped_its_job(node: History) -> bool:
    return bool(node.ladder) and "slows_job" not in node.faults


def _was_undrained(node: History, entry: Entry) -> bool:
    """Whoever undrains a faulty node lets any job start on it."""
    return any(it.by_person and it.drain_reason and not it.new_drain_reason for it in node.entries if it.at <= entry.at)
