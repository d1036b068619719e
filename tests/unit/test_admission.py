"""The rule of admission, and the limits that it is given."""

from dataclasses import replace

import pytest

from gpu_runbooks import documents
from gpu_runbooks.engine.budgets import FLEET, Scope, ScopeUsage, rack_scope_name, refusal
from gpu_runbooks.errors import BadInput
from gpu_runbooks.executors.executor import PlayResult
from gpu_runbooks.model.incident import BlockReason
from gpu_runbooks.settings.sections import FleetLimits, RackLimits, nodes_in

QUIET_FLEET = ScopeUsage(Scope(FLEET, in_repair=2, out_of_service=4, breaker=5, breaker_window=900), confirmed=1)
QUIET_RACK = ScopeUsage(
    Scope(rack_scope_name("a"), in_repair=1, out_of_service=2, breaker=3, breaker_window=900), confirmed=1
)


def block_reason(*loads, takes_out=True):
    refused = refusal(loads, takes_out=takes_out)
    return refused and refused.reason


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"in_repair": 1, "out_of_service": 3, "confirmed": 4}, None),
        ({"in_repair": 2}, BlockReason.BUDGET_IN_REPAIR),
        ({"out_of_service": 4}, BlockReason.BUDGET_OUT_OF_SERVICE),
        ({"in_repair": 2, "out_of_service": 4}, BlockReason.BUDGET_OUT_OF_SERVICE),
        ({"confirmed": 2, "unexamined": 2}, None),
        ({"confirmed": 2, "unexamined": 3, "out_of_service": 4}, BlockReason.OTHERS_UNEXAMINED),
        ({"confirmed": 5, "unexamined": 3}, BlockReason.BREAKER_OPEN),
        ({"confirmed": 0, "is_tripped": True}, BlockReason.BREAKER_OPEN),
    ],
)
def test_each_guard_at_its_limit(counts, expected):
    assert block_reason(replace(QUIET_FLEET, **counts), QUIET_RACK) == expected


def test_the_gravest_refusal_of_any_scope_is_given_with_its_name():
    refused = refusal([replace(QUIET_FLEET, in_repair=2), replace(QUIET_RACK, confirmed=3)], takes_out=True)
    assert refused.reason is BlockReason.BREAKER_OPEN
    assert "rack a" in refused.message


def test_a_node_that_is_out_already_needs_only_a_repair_slot():
    full = replace(QUIET_FLEET, out_of_service=4)
    assert block_reason(full, takes_out=False) is None
    assert block_reason(replace(full, in_repair=2), takes_out=False) is BlockReason.BUDGET_IN_REPAIR


def test_an_open_breaker_does_not_trip_again():
    assert [replace(QUIET_FLEET, confirmed=5, is_tripped=it).trips for it in (False, True)] == [True, False]


def test_one_faulty_node_never_trips_a_breaker():
    assert Scope.of("rack a", RackLimits(breaker=1), 8).breaker == 2


def test_by_default_a_lab_of_four_may_all_fail_and_have_three_out():
    lab = ScopeUsage(Scope.of(FLEET, FleetLimits(), 4), confirmed=4)
    assert [block_reason(replace(lab, out_of_service=it)) for it in (2, 3)] == [None, BlockReason.BUDGET_OUT_OF_SERVICE]


@pytest.mark.parametrize(
    ("written", "nodes", "expected"),
    [
        (3, 400, 3),
        (" 5 % ", 400, 20),
        ("1.25%", 479, 5),
        ("1%", 4, 1),
        ("100%", 7, 7),
        ([3, "10%"], 20, 3),
        ([3, "10%"], 400, 40),
    ],
)
def test_a_limit_in_nodes(written, nodes, expected):
    assert nodes_in(FleetLimits(in_repair=written).in_repair, nodes) == expected


@pytest.mark.parametrize("written", [0, -1, 0.05, "0%", "101%", "5,5%", "five", True, "", None, [], [3, "x"], "٣"])
def test_a_bad_limit_is_refused_by_name(written):
    with pytest.raises(BadInput, match=r"^breaker"):
        documents.validate(FleetLimits, {"breaker": written})


def test_a_validation_that_is_killed_and_resumed_is_no_failure_of_the_node(make_fleet):
    fleet = make_fleet(mode="auto", fleet={"breaker": 2})
    for name in ("n1", "n2", "n3"):
        fleet.fail(name, needs=None, is_fenced=True, owes_validation=True)
        fleet.script("gpu_reset", PlayResult(killed=True))
        fleet.report(name)
        fleet.work()
        assert fleet.plays[-1].variables["runbook_already_fenced"], "the node's ledger may not know of the fence"
    assert (fleet.fenced, fleet.notifications("page")) == ([], [])
