"""Which nodes a sweep tests, and what its table says."""

from dataclasses import replace

import pytest

from ansible_collections.gpu.runbooks.plugins.filter.fleet import sweep_summary
from ansible_collections.gpu.runbooks.plugins.module_utils.base import host
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.rules.named import fire
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.rules.rule import could_not_check
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Job
from ansible_collections.gpu.runbooks.plugins.module_utils.model.marker import Marker
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Outcome, Run, Step
from ansible_collections.gpu.runbooks.plugins.plugin_utils import sweep

BUDGET = sweep.Budget(max_nodes=3, at_once=2, max_seconds=100, max_failures=2)
FAULTY, HOT = (Diagnosis.of([fire(rule, "GPU 0", "0000:18:00")]) for rule in ("load_failed", "hot"))
LEFT = {
    "unfinished": "health_check",
    "fenced": True,
    "fence_reason": str(Marker("1", "a", "repairing", "health_check")),
}
PARKED = {"fence_reason": str(Marker.for_spare("1", "a", "h100"))}


def outcome(node="gpu01", reason=Reason.DIAGNOSED, **run):
    run = {"diagnosis": Diagnosis.of([]), "scheduler_read": True, "boot_id": "its own", "gpu_count": 8, **run}
    return Outcome(node, reason.status, reason, f"It ended {reason.value}.", Run("investigate", **run))


def candidate(node="gpu01", deep=True, **run):
    return sweep.Candidate(outcome(node, **run), deep)


def after_test(reason, **run):
    return outcome(reason=reason, steps=[Step("fence", "drained")], **run)


def test_weekly_sweeps_cover_the_fleet_before_they_repeat_a_node():
    tested, weeks = dict.fromkeys("abcdefg"), []
    for week in (1, 2, 3):
        plan = sweep.plan([candidate(node, tested_at=at) for node, at in tested.items()], BUDGET)
        tested |= {node: week for batch in plan.batches for node in batch}
        weeks.append(plan.batches)
    assert weeks == [[["a", "b"], ["c"]], [["d", "e"], ["f"]], [["g", "a"], ["b"]]]


@pytest.mark.parametrize(
    "state",
    [
        {"diagnosis": None},
        {"hindrance": "its stop switch is set"},
        {"scheduler_read": False},
        {"boot_id": host.boot_id()},
        {"fenced": True},
        {"fenced_by_other": True},
        PARKED,
        {**PARKED, "unfinished": "health_check"},
        {"jobs": [Job("job 7")]},
    ],
)
def test_a_node_that_is_not_free_takes_nothing_from_the_budget(state):
    plan = sweep.plan([candidate("a", **state), candidate("b", tested_at=5)], replace(BUDGET, max_nodes=1))
    assert (plan.batches, list(plan.passed_over)) == ([["b"]], ["a"])


def test_a_plain_sweep_tests_only_what_a_killed_one_left_fenced():
    plan = sweep.plan([candidate("a", deep=False), candidate("b", deep=False, **LEFT)], replace(BUDGET, max_nodes=0))
    assert (plan.batches, plan.passed_over) == ([["b"]], {})


def test_no_batch_starts_after_the_time_or_the_failures_are_used_up():
    plan, passed = sweep.Plan(BUDGET, started_at=0), outcome("a", Reason.TESTED)
    failed = [outcome("b", Reason.TEST_FAILED, fenced=True), outcome("c", Reason.SCHEDULER_UNAVAILABLE)]
    assert sweep.why_no_more(plan, [passed, failed[0], outcome("d", Reason.NOT_IDLE)], [], 99) is None
    assert "time" in sweep.why_no_more(plan, [passed], [], 100)
    assert "b, c" in sweep.why_no_more(plan, [passed, *failed], [], 1)


def test_a_node_that_left_the_play_under_test_has_not_passed():
    plan = sweep.Plan(BUDGET, started_at=0, batches=[["a"], ["b"], ["c"]])
    assert sweep.why_no_more(plan, [], ["b", "c"], 1) is None
    assert "a, b" in sweep.why_no_more(plan, [], ["c"], 1)


def test_the_halt_is_named_only_for_a_node_that_lost_its_test_by_it():
    cases = [(candidate(), after_test(Reason.TESTED)), (candidate(deep=False), None), (candidate(), None)]
    rows = [sweep.row(*case, "time was up") for case in cases]
    assert [(it.deep_test, it.detail) for it in rows] == [
        ("passed", ""),
        ("", ""),
        ("skipped", "Not tested: time was up."),
    ]


@pytest.mark.parametrize(
    ("look", "test", "expected"),
    [
        ({}, None, ("healthy", True, "in service", "")),
        ({"diagnosis": HOT, "jobs": [Job("job 7")]}, None, ("degraded", True, "busy", "")),
        ({"fenced_by_other": True}, None, ("healthy", True, "drained", "")),
        (PARKED, None, ("healthy", True, "spare", "")),
        ({"diagnosis": FAULTY}, None, ("faulty", False, "in service", "")),
        ({"diagnosis": Diagnosis.of([could_not_check("no NVML")])}, None, ("unchecked", False, "in service", "")),
        ({"diagnosis": None, "reason": Reason.UNREACHABLE}, None, ("unreachable", False, "unknown", "")),
        ({"diagnosis": None, "reason": Reason.LEASE_HELD}, None, ("unchecked", False, "unknown", "")),
        ({"scheduler_read": False}, None, ("healthy", False, "unknown", "")),
        (LEFT, None, ("healthy", False, "fenced", "")),
        (LEFT, outcome(reason=Reason.NOT_IDLE), ("healthy", False, "fenced", "skipped")),
        (LEFT, after_test(Reason.CHECK_MODE), ("healthy", False, "fenced", "planned")),
        (LEFT, after_test(Reason.TESTED), ("healthy", True, "in service", "passed")),
        ({}, after_test(Reason.NOT_IDLE), ("healthy", True, "in service", "skipped")),
        ({}, outcome(reason=Reason.NOT_IDLE, diagnosis=FAULTY), ("faulty", False, "in service", "skipped")),
        ({}, after_test(Reason.TESTED, remaining=HOT), ("degraded", True, "in service", "passed")),
        ({}, after_test(Reason.TEST_FAILED, remaining=FAULTY, fenced=True), ("faulty", False, "fenced", "failed")),
        ({}, after_test(Reason.STOP_SWITCH, fenced=True), ("unchecked", False, "fenced", "unproven")),
        ({}, after_test(Reason.HOOK_FAILED, fenced=True), ("unchecked", False, "fenced", "unproven")),
    ],
)
def test_a_row(look, test, expected):
    row = sweep.row(candidate(**look), test, None)
    assert (row.health.value, row.ok, row.service, row.deep_test) == expected


def test_the_table_has_every_node_with_the_worst_first():
    rows = [sweep.row(candidate("a"), None, "it runs job 7"), sweep.row(candidate("c", diagnosis=FAULTY), None, "")]
    summed = sweep_summary([row.to_dict() for row in rows], ["a", "dropped", "c"])
    assert [line.split()[:2] for line in summed["table"][1:-1]] == [
        ["c", "faulty"],
        ["dropped", "unchecked"],
        ["a", "healthy"],
    ]
    assert (summed["ok"], summed["table"][-1]) == (False, "3 nodes: 1 faulty, 1 unchecked, 1 healthy")
    assert summed["nodes"]["a"]["detail"] == "Not tested: it runs job 7."


@pytest.mark.parametrize(
    ("others", "record", "health"),
    [
        ([("L40S", 8), ("L40S", 8), ("A10", 4)], {}, "degraded"),
        ([("L40S", 8), ("L40S", 8)], {"expected_gpus": 4}, "healthy"),
        ([("L40S", 8)], {}, "healthy"),
        ([("L40S", 2), ("L40S", 2)], {}, "healthy"),
        ([("A10", 8), ("A10", 8)], {}, "healthy"),
    ],
)
def test_without_a_record_four_gpus_are_too_few_where_most_like_nodes_have_eight(others, record, health):
    nodes = [sweep.Candidate(outcome(gpu_count=4), gpu_model="L40S", **record)]
    nodes += [sweep.Candidate(outcome(f"n{at}", gpu_count=it[1]), gpu_model=it[0]) for at, it in enumerate(others)]
    rows = [sweep.row(it, None, None).to_dict() for it in nodes]
    row = sweep_summary(rows, [it["node"] for it in rows])["nodes"]["gpu01"]
    assert (row["health"], "most nodes with the L40S have 8" in row["detail"]) == (health, health == "degraded")
