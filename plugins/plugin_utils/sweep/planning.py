"""Which nodes of a sweep get the deep test, and in what order."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Dict, List, Sequence

from ...module_utils.base import host
from ...module_utils.base.outcome import Status
from ...module_utils.base.records import Record
from ...module_utils.diagnosis.finding import HEALTH_CHECK
from ...module_utils.repair.run import Outcome, Run
from ...module_utils.schedulers.borrowing import left_by_a_test
from ...module_utils.schedulers.fence import listing


@dataclass
class Candidate(Record):
    look: Outcome
    deep: bool = False
    allow_controller: bool = False


@dataclass
class Budget(Record):
    """The argument specification of the role health_check describes each field."""

    max_nodes: int
    at_once: int
    max_seconds: float
    max_failures: int


@dataclass
class Plan(Record):
    budget: Budget
    started_at: float
    batches: List[List[str]] = field(default_factory=list)
    # Why each node that was due for a test gets none.
    passed_over: Dict[str, str] = field(default_factory=dict)


def is_left_fenced(run: Run) -> bool:
    return run.unfinished == HEALTH_CHECK and left_by_a_test(run.fence_reason) is not None


def plan(candidates: Sequence[Candidate], budget: Budget) -> Plan:
    """What a killed sweep left fenced comes first, asked for or not, and takes no node from the budget."""
    left = [it for it in candidates if is_left_fenced(it.look.run)]
    due = [it for it in candidates if it.deep and not is_left_fenced(it.look.run)]
    due.sort(key=lambda it: it.look.run.tested_at or 0)
    passed_over = {it.look.node: why for it in (*left, *due) if (why := _hindrance(it))}
    first, then = ([it.look.node for it in some if it.look.node not in passed_over] for some in (left, due))
    passed_over.update(dict.fromkeys(then[budget.max_nodes :], "its turn comes in a later sweep"))
    order = [*first, *then[: budget.max_nodes]]
    batches = [order[start : start + budget.at_once] for start in range(0, len(order), budget.at_once)]
    return Plan(budget, time.time(), batches, passed_over)


def why_no_more(plan: Plan, tests: Sequence[Outcome], in_play: Sequence[str], now: float) -> str | None:
    """Why no further batch may start. Many failures in a row speak of the test, not of the nodes."""
    if now - plan.started_at >= plan.budget.max_seconds:
        return "the sweep's time was up"
    still_out = [it.node for it in tests if it.run.fenced or it.status is Status.UNKNOWN]
    # A node that dies under a site's task leaves the play without an outcome.
    still_out += [node for batch in plan.batches for node in batch if node not in {*in_play, *still_out}]
    if len(still_out) >= plan.budget.max_failures:
        return f"the sweep stopped after {', '.join(still_out)} did not pass"
    return None


def _hindrance(candidate: Candidate) -> str | None:
    run = candidate.look.run
    if not run.diagnosis:
        return "it could not be read"
    if run.hindrance:
        return run.hindrance
    if not run.scheduler_read:
        return "the scheduler could not be asked"
    if run.boot_id == host.boot_id() and not candidate.allow_controller:
        return "it is the machine that runs Ansible"
    if is_left_fenced(run):
        return None
    if run.fenced or run.fenced_by_other or run.fence_reason:
        return "it is not in service"
    return f"it runs {listing(run.jobs)}" if run.jobs else None
