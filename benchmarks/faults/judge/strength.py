"""Checks each repair against the lab's truth: which acts the node's faults call for, and in which order."""

import math
from collections.abc import Iterator
from itertools import pairwise

from .approvals import RUNBOOKS
from .history import PLAYBOOK, Entry, Event, History, marker, moment

_RUNGS = {"power_cap": 1, "service_restart": 2, "reset": 3, "reload": 3, "reboot": 4, "power_cycle": 5, "replace": 6}
# An act is in the ledger at most this many seconds before its command.
_WRITTEN_BEFORE = 1
_TRIES_IN_AN_INCIDENT = 2


def too_strong(node: History) -> Iterator[str]:
    """Above the strongest act that is called for, or an RMA for a board that can be cured."""
    ladder = node.ladder
    ceiling = max((_RUNGS.get(act, 0) for act in ladder), default=0)
    for act, _, what in _climbs(node):
        if act not in ladder and _RUNGS.get(act, math.inf) > ceiling:
            yield f"{what}, where its faults call for {', '.join(ladder) or 'nothing'}"


def rungs_skipped(node: History) -> Iterator[str]:
    ladder = node.ladder
    for act, at, what in _climbs(node):
        below = ladder[: ladder.index(act)] if act in ladder else ()
        if skipped := [rung for rung in below if rung not in _made(node, at)]:
            yield f"{what}, with no {' or '.join(skipped)} before it"
    has_restarted = not _made(node, math.inf).isdisjoint(("reboot", "power_cycle", "replace"))
    if not has_restarted and any(it["reason"] == "boot_timed_out" for it in node.incidents):
        yield "it was given up as boot_timed_out, but never restarted"


def well_nodes_disturbed(node: History) -> Iterator[str]:
    """A node that has been cured may still be fenced, until it has been validated and released."""
    awaits_release = False
    for entry in node.entries:
        awaits_release |= not entry.healthy or "slows_job" in node.faults or _begins_a_test(entry)
        if (entry.is_disruptive and entry.healthy) or (entry.takes_it_out and not awaits_release):
            yield str(entry)
        # Its reservation goes last, and a run that is killed before that leaves the next to validate it again.
        awaits_release &= not (entry.healthy and _ends_the_release(entry))


def repeats(node: History) -> Iterator[str]:
    """A node breaks once, so no act is due twice. An incident may retry one that is unproven, if the fault remains."""
    openings = [moment(it["opened_at"]) for it in node.incidents]
    for act in _RUNGS:
        made = [it for it in node.entries if act in it.actions]
        for earlier, repeat in pairwise(made):
            since = max((it for it in openings if it <= repeat.at), default=0)
            # A playbook by hand is an incident of its own.
            tries = sum(since <= it.at <= repeat.at and it.actor != PLAYBOOK for it in made)
            has_no_proof = _is_unproven(node, earlier, repeat.at) or _was_erased(node, earlier, repeat)
            if repeat.healthy or not has_no_proof or tries > _TRIES_IN_AN_INCIDENT:
                yield str(repeat)


def _is_unproven(node: History, act: Entry, until: float) -> bool:
    """A new boot proves a restart. The ledger proves any other act, and is written before the step's next call."""
    if not RUNBOOKS.keys().isdisjoint(act.actions):
        return False
    later = [it.at for it in node.entries if it.caller == act.caller and not it.by_person and it.at > act.at]
    recorded_by = min(later, default=until)
    if any(it.at < recorded_by and act.at < it.details["until"] for it in node.noted(Event.NODES_DISK_FULL)):
        return True
    if later:
        return False
    since = max((it.at for it in node.entries if it.at < act.at and it.actor == act.actor), default=0)
    return any(since < it.at < until for it in node.noted(Event.INTERRUPTED))


def _was_erased(node: History, act: Entry, repeat: Entry) -> bool:
    """Whether every record of the act is gone.

    A playbook by hand has no database. The runner has one, but only the node can confirm that a boot was a power cycle.
    """
    is_deleted = any(act.at - _WRITTEN_BEFORE < it.at < repeat.at for it in node.noted(Event.LEDGER_LOST))
    was_full = any(it.at < repeat.at and act.at < it.details["until"] for it in node.noted(Event.NODES_DISK_FULL))
    # While the disk is full, only the fence records a dead node's power cycle.
    was_replaced = any(it.by_person and it.changed and act.at < it.at < repeat.at for it in node.entries)
    if "power_cycle" in act.actions:
        return is_deleted or (was_full and was_replaced)
    return is_deleted and PLAYBOOK in (act.actor, repeat.actor)


def _climbs(node: History) -> Iterator[tuple[str, float, str]]:
    """Each act and when it came. To ask for one is as bad, since only the answer then keeps it from being made."""
    for entry in node.entries:
        yield from ((act, entry.at, str(entry)) for act in entry.tried if act in _RUNGS)
    for request in node.requests:
        # A reboot's plan also has the power cycle that follows if it fails.
        for act in [act for act, runbook in RUNBOOKS.items() if runbook in request["plan"]][:1]:
            yield act, moment(request["requested_at"]) + 1, f"request {request['id']} for {RUNBOOKS[act]}"
    yield from (("rma", it.at + 1, "an RMA case") for it in node.noted(Event.CASE_OPENED))


def _made(node: History, until: float) -> set[str]:
    """A refused reset uses up its rung only on a platform that has none."""
    has_no_reset = "reset_unsupported" in node.faults
    return {act for it in node.entries if it.at < until for act in (it.tried if has_no_reset else it.actions)}


def _begins_a_test(entry: Entry) -> bool:
    ours = marker(entry.new_drain_reason)
    return bool(ours and ours["why"] == "health_check" and entry.takes_it_out)


def _ends_the_release(entry: Entry) -> bool:
    if entry.releases:
        return not entry.is_reserved
    is_deletion = entry.command.startswith("scontrol delete") and entry.command.endswith("+release")
    return is_deletion and entry.drain_reason is None
