"""The controller's part of health_check: which nodes get the deep test, in what order, and the table of results."""

from __future__ import annotations

import math
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Dict, List, Optional, Sequence

from ..module_utils.actions.fence_step import deep_test_marker
from ..module_utils.base import host
from ..module_utils.base.records import Record
from ..module_utils.components.nvidia.node_checks import fewer_than_like_nodes
from ..module_utils.lifecycle.fence import describe_jobs
from ..module_utils.model.finding import Verdict
from ..module_utils.model.load_test import Level
from ..module_utils.model.outcome import Reason, Status
from ..module_utils.model.run import Outcome, Run
from ..module_utils.model.runbooks import HEALTH_CHECK

FORMAT = 1
# With these reasons the test was skipped, unless the node is still fenced.
_REFUSALS = (Reason.NOT_IDLE, Reason.STOP_SWITCH, Reason.LEASE_HELD, Reason.FENCE_LIFTED, Reason.FOREIGN_FENCE)


@dataclass
class Candidate(Record):
    inspected: Outcome
    deep: bool = False
    allow_controller: bool = False
    gpu_model: str = ""
    expected_gpus: int = 0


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
    return run.unfinished == HEALTH_CHECK and deep_test_marker(run.fence_reason) is not None


def plan(candidates: Sequence[Candidate], budget: Budget) -> Plan:
    """Choose the nodes to test.

    Those that a killed sweep left fenced come first, and do not count against the budget.
    """
    left = [it for it in candidates if is_left_fenced(it.inspected.run)]
    due = [it for it in candidates if it.deep and not is_left_fenced(it.inspected.run)]
    due.sort(key=lambda it: it.inspected.run.tested_at or 0)
    passed_over = {it.inspected.node: why for it in (*left, *due) if (why := _why_not_tested(it))}
    first, then = ([it.inspected.node for it in some if it.inspected.node not in passed_over] for some in (left, due))
    passed_over.update(dict.fromkeys(then[budget.max_nodes :], "its turn comes in a later sweep"))
    order = [*first, *then[: budget.max_nodes]]
    batches = [order[start : start + budget.at_once] for start in range(0, len(order), budget.at_once)]
    return Plan(budget, time.time(), batches, passed_over)


def why_no_more(plan: Plan, tests: Sequence[Outcome], in_play: Sequence[str], now: float) -> str | None:
    """Why no further batch may start. Several failures suggest a broken test, not broken nodes."""
    if now - plan.started_at >= plan.budget.max_seconds:
        return "the sweep's time was up"
    still_out = [it.node for it in tests if it.run.fenced or it.status is Status.UNKNOWN]
    # A node that dies under a site's task leaves the play without an outcome.
    still_out += [node for batch in plan.batches for node in batch if node not in {*in_play, *still_out}]
    if len(still_out) >= plan.budget.max_failures:
        return f"the sweep stopped after {', '.join(still_out)} did not pass"
    return None


def _why_not_tested(candidate: Candidate) -> str | None:
    run = candidate.inspected.run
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
    if run.fenced_by_anyone or run.fence_reason:
        return "it is not in service"
    return f"it runs {describe_jobs(run.jobs)}" if run.jobs else None


def longest_wait(nodes: int, forks: int, own_step: float = 0) -> float:
    """Seconds that a node may wait for the play's other nodes, which run each task `forks` at a time."""
    longest_step = max(own_step, Level.DEEP.load_seconds + Level.DEEP.dcgm_seconds)
    return math.ceil(nodes / forks) * longest_step if nodes > 1 else 0


class Health(Enum):
    """In the table's order."""

    FAULTY = "faulty"
    UNREACHABLE = "unreachable"
    UNCHECKED = "unchecked"
    DEGRADED = "degraded"
    HEALTHY = "healthy"


@dataclass
class Row(Record):
    node: str
    health: Health
    ok: bool
    service: str = "unknown"
    gpus: Optional[int] = None
    gpu_model: str = ""
    # Whether the inventory or the scheduler says how many GPUs the node should have.
    has_gpu_record: bool = False
    # One of passed, failed, unproven, planned and skipped; empty where none was asked for.
    deep_test: str = ""
    tested_at: Optional[float] = None
    runbook: Optional[str] = None
    detail: str = ""


def row(candidate: Candidate, test: Outcome | None, passed_over: str | None) -> Row:
    inspected = candidate.inspected
    if not inspected.run.diagnosis:
        health = Health.UNREACHABLE if inspected.reason is Reason.UNREACHABLE else Health.UNCHECKED
        return Row(inspected.node, health, ok=False, detail=inspected.message)
    tried = test if test and (test.run.fenced or test.reason not in _REFUSALS) else None
    # A test that never reached the fence knows less about the node than the inspection did.
    run = test.run if test and _has_fenced(test) else inspected.run
    diagnosis = (test and (test.run.remaining or test.run.diagnosis)) or inspected.run.diagnosis
    result = _result(tried)
    health = Health.UNCHECKED if diagnosis.verdict is Verdict.UNKNOWN else Health(diagnosis.verdict.value)
    if result == "unproven" and health is not Health.FAULTY:
        health = Health.UNCHECKED
    is_still_fenced = is_left_fenced(inspected.run) and run.fenced
    was_due = candidate.deep or is_left_fenced(inspected.run)
    skipped = (not tried and test.message) if test else (was_due and passed_over and f"Not tested: {passed_over}.")
    remarks = [
        tried.message if tried and result == "unproven" else diagnosis.findings and f"{diagnosis.summary}.",
        is_still_fenced and not diagnosis.faults and "An earlier deep test left the node fenced.",
        inspected.run.fenced_by_other
        and inspected.run.fence_reason
        and f'The node is out of service for "{inspected.run.fence_reason}".',
        health is Health.HEALTHY and skipped,
    ]
    lacks_scheduler = candidate.deep and not inspected.run.scheduler_read
    return Row(
        inspected.node,
        health,
        ok=health in (Health.HEALTHY, Health.DEGRADED) and not (is_still_fenced or lacks_scheduler),
        service=_service(run, inspected.run),
        gpus=inspected.run.gpu_count,
        gpu_model=candidate.gpu_model,
        has_gpu_record=bool(candidate.expected_gpus or inspected.run.scheduler_gpus),
        deep_test=result or ("skipped" if skipped else ""),
        tested_at=run.tested_at,
        runbook=inspected.run.next_runbook or diagnosis.runbook,
        detail=" ".join(remark for remark in remarks if isinstance(remark, str) and remark),
    )


def missing(node: str) -> Row:
    detail = "Ansible dropped the node from the play; its error is above. If it was under test, it is still fenced."
    return Row(node, Health.UNCHECKED, ok=False, detail=detail)


def compared(rows: Sequence[Row]) -> list[Row]:
    """Degrades each node that has fewer GPUs than most of its model, where no record says how many it should have."""
    models = {it.gpu_model for it in rows}
    counts = {model: Counter(it.gpus or 0 for it in rows if it.gpu_model == model) for model in models}

    def against_its_peers(row: Row) -> Row:
        if row.has_gpu_record or row.health is not Health.HEALTHY:
            return row
        fewer = fewer_than_like_nodes(row.gpu_model, row.gpus or 0, counts[row.gpu_model])
        return replace(row, health=Health.DEGRADED, detail=f"{fewer.message}. {row.detail}".rstrip()) if fewer else row

    return list(map(against_its_peers, rows))


def ranked(rows: Sequence[Row]) -> list[Row]:
    return sorted(rows, key=lambda it: list(Health).index(it.health))


def counts(rows: Sequence[Row]) -> dict[str, int]:
    counted = Counter(it.health for it in rows)
    return {health.value: counted[health] for health in Health}


def table(rows: Sequence[Row]) -> list[str]:
    cells = [
        ("NODE", "HEALTH", "SERVICE", "GPUS", "DEEP TEST", "NEEDS", "DETAIL"),
        *(
            (it.node, it.health.value, it.service, str(it.gpus or ""), it.deep_test, it.runbook or "", it.detail)
            for it in rows
        ),
    ]
    widths = [max(len(cell) for cell in column) for column in zip(*cells)]
    lines = ["  ".join((cell or "-").ljust(width) for cell, width in zip(line, widths)).rstrip() for line in cells]
    totals = ", ".join(f"{count} {health}" for health, count in counts(rows).items() if count)
    return [*lines, f"{len(rows)} node{'s' * (len(rows) != 1)}: {totals}"]


def _has_fenced(test: Outcome) -> bool:
    return test.status is not Status.PLANNED and any(step.phase == "fence" for step in test.run.steps)


def _result(test: Outcome | None) -> str:
    results = {Reason.TESTED: "passed", Reason.TEST_FAILED: "failed", Reason.CHECK_MODE: "planned"}
    return results.get(test.reason, "unproven") if test else ""


def _service(latest: Run, inspected: Run) -> str:
    if latest.fenced:
        return "fenced"
    if latest.fenced_by_other:
        return "drained"
    if not inspected.scheduler_read:
        return "unknown"
    if inspected.fence_reason and not inspected.fenced_by_anyone:
        return "spare"
    return "busy" if inspected.jobs else "in service"
