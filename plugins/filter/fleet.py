"""Filters for the decisions that health_check and burn_in make about several nodes at once."""

from __future__ import annotations

import glob
import time
from typing import Any, Callable, Mapping, Sequence

from ansible.module_utils.common.validation import check_type_list

from ..module_utils.model.run import Outcome
from ..plugin_utils import burn_in, sweep

Data = Mapping[str, Any]


def sweep_plan(candidates: Sequence[Data], budget: Data, forks: int) -> dict[str, Any]:
    plan = sweep.plan(list(map(sweep.Candidate.from_dict, candidates)), sweep.Budget.from_dict(budget))
    return {**plan.to_dict(), "lockstep": sweep.longest_wait(max(map(len, plan.batches), default=0), forks)}


def sweep_halt(plan: Data, tests: Sequence[Data], in_play: Sequence[str]) -> str:
    outcomes = [Outcome.from_dict(it) for it in tests if it]
    return sweep.why_no_more(sweep.Plan.from_dict(plan), outcomes, in_play, time.time()) or ""


def sweep_row(candidate: Data, test: Data, passed_over: str) -> dict[str, Any]:
    outcome = Outcome.from_dict(test) if test else None
    return sweep.row(sweep.Candidate.from_dict(candidate), outcome, passed_over).to_dict()


def sweep_summary(rows: Sequence[Data], nodes: Sequence[str]) -> dict[str, Any]:
    known = {it["node"]: sweep.Row.from_dict(it) for it in rows}
    ranked = sweep.ranked(sweep.compared([known.get(node) or sweep.missing(node) for node in nodes]))
    return {
        "format": sweep.FORMAT,
        "ok": all(it.ok for it in ranked),
        "counts": sweep.counts(ranked),
        "nodes": {it.node: it.to_dict() for it in ranked},
        "table": sweep.table(ranked),
    }


def burn_in_turns(applicants: Sequence[Data], max_nodes: int, max_taken: int, forks: int, seconds: float) -> Data:
    # With -e a list comes as text. Taken letter by letter, its * would adopt every fence.
    everyone = [burn_in.Applicant.from_dict({**it, "adopt": check_type_list(it["adopt"])}) for it in applicants]
    refused = burn_in.refusals(everyone, max_nodes, max_taken)
    wait = sweep.longest_wait(len(everyone) - len(refused), forks, seconds)
    return {
        it.inspected.node: {
            "refusal": refused[it.inspected.node].as_result() if it.inspected.node in refused else {},
            "is_handed_over": it.is_handed_over,
            "adopt": [glob.escape(it.inspected.run.fence_reason)] if it.is_handed_over else [],
            "lockstep": wait,
        }
        for it in everyone
    }


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {it.__name__: it for it in (burn_in_turns, sweep_halt, sweep_plan, sweep_row, sweep_summary)}
