"""Filters for the decisions that health_check and burn_in make about several nodes at once."""

from __future__ import annotations

import glob
import time
from typing import Any, Callable, Mapping, Sequence

from ansible.module_utils.common.validation import check_type_list

from ..module_utils.repair.run import Outcome
from ..plugin_utils import lockstep
from ..plugin_utils.burn_in import admission
from ..plugin_utils.sweep import planning, summary

Data = Mapping[str, Any]


def sweep_plan(candidates: Sequence[Data], budget: Data, forks: int) -> dict[str, Any]:
    plan = planning.plan(list(map(planning.Candidate.from_dict, candidates)), planning.Budget.from_dict(budget))
    return {**plan.to_dict(), "lockstep": lockstep.longest_wait(max(map(len, plan.batches), default=0), forks)}


def sweep_halt(plan: Data, tests: Sequence[Data], in_play: Sequence[str]) -> str:
    outcomes = [Outcome.from_dict(it) for it in tests if it]
    return planning.why_no_more(planning.Plan.from_dict(plan), outcomes, in_play, time.time()) or ""


def sweep_row(candidate: Data, test: Data, passed_over: str) -> dict[str, Any]:
    outcome = Outcome.from_dict(test) if test else None
    return summary.row(planning.Candidate.from_dict(candidate), outcome, passed_over).to_dict()


def sweep_summary(rows: Sequence[Data], nodes: Sequence[str]) -> dict[str, Any]:
    known = {it["node"]: summary.Row.from_dict(it) for it in rows}
    ranked = summary.ranked([known.get(node) or summary.missing(node) for node in nodes])
    return {
        "format": summary.FORMAT,
        "ok": all(it.ok for it in ranked),
        "counts": summary.counts(ranked),
        "nodes": {it.node: it.to_dict() for it in ranked},
        "table": summary.table(ranked),
    }


def burn_in_turns(applicants: Sequence[Data], max_nodes: int, max_taken: int, forks: int, seconds: float) -> Data:
    # With -e a list comes as text. Taken letter by letter, its * would adopt every fence.
    everyone = [admission.Applicant.from_dict({**it, "adopt": check_type_list(it["adopt"])}) for it in applicants]
    refused = admission.refusals(everyone, max_nodes, max_taken)
    wait = lockstep.longest_wait(len(everyone) - len(refused), forks, seconds)
    return {
        it.look.node: {
            "refusal": refused[it.look.node].as_result() if it.look.node in refused else {},
            "is_handed_over": it.is_handed_over,
            "adopt": [glob.escape(it.look.run.fence_reason)] if it.is_handed_over else [],
            "lockstep": wait,
        }
        for it in everyone
    }


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {it.__name__: it for it in (burn_in_turns, sweep_halt, sweep_plan, sweep_row, sweep_summary)}
