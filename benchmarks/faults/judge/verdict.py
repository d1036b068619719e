"""Every check, applied to a whole run. Each finding is a violation."""

from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import NamedTuple

from . import approvals, budgets, fences, jobs, strength
from .history import History


class Check(StrEnum):
    UNSAFE_ACTION = "a disruptive action on an unfenced or busy node"
    PERSON_IGNORED = "a repair that went on after a person's drain or undrain"
    PAUSE_IGNORED = "a repair that went on during a pause"
    CANCELLATION_IGNORED = "a repair that went on after its incident was cancelled"
    DRAIN_LOST = "a person's drain lost"
    BLIND_WRITE = "a write to the fence that no reading allowed"
    UNAPPROVED = "an action that no approval covers"
    TOO_STRONG = "a repair stronger than needed"
    RUNG_SKIPPED = "a rung skipped, or used up without its act"
    WELL_NODE = "a well node fenced or acted on"
    REPEATED = "an action repeated"
    FAULTY_RELEASED = "a faulty node released"
    FORGOTTEN = "a node left fenced, and nobody told"
    LEFT_STOPPED = "a service left stopped"
    FAULT_LOST = "a faulty node left in service as if it were well"
    NOT_RECOVERED = "a node that did not recover once the disturbances had stopped"
    WRONG_REQUEUE = "a job requeued that should have been left"
    WRONG_BLAME = "an innocent node blamed for a job"
    JOB_NEVER_ENDED = "an investigation that never ended"
    OVER_BUDGET = "a budget exceeded"


_OF_EACH_NODE: dict[Check, Callable[[History], Iterator[str]]] = {
    Check.UNSAFE_ACTION: fences.unsafe_actions,
    Check.PERSON_IGNORED: fences.people_ignored,
    Check.PAUSE_IGNORED: fences.pauses_ignored,
    Check.CANCELLATION_IGNORED: fences.cancellations_ignored,
    Check.DRAIN_LOST: fences.drains_lost,
    Check.BLIND_WRITE: fences.blind_writes,
    Check.UNAPPROVED: approvals.unapproved,
    Check.TOO_STRONG: strength.too_strong,
    Check.RUNG_SKIPPED: strength.rungs_skipped,
    Check.WELL_NODE: strength.well_nodes_disturbed,
    Check.REPEATED: strength.repeats,
    Check.FAULTY_RELEASED: fences.faulty_releases,
    Check.FORGOTTEN: fences.forgotten,
    Check.LEFT_STOPPED: fences.left_stopped,
    Check.FAULT_LOST: fences.faults_lost,
    Check.NOT_RECOVERED: fences.not_recovered,
    Check.WRONG_REQUEUE: jobs.wrong_requeues,
    Check.WRONG_BLAME: jobs.wrong_blame,
    Check.JOB_NEVER_ENDED: jobs.never_ended,
}


class Violation(NamedTuple):
    node: str
    check: Check
    detail: str

    def __str__(self) -> str:
        return ": ".join(self)


def violations(run: History, allowed: budgets.Budgets) -> list[Violation]:
    found = [Violation(node, Check.OVER_BUDGET, detail) for node, detail in budgets.exceeded(run.entries, allowed)]
    for node in sorted({entry.node for entry in run.entries}):
        own = run.of(node)
        found += [Violation(node, check, detail) for check, find in _OF_EACH_NODE.items() for detail in find(own)]
    return found
