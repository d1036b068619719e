"""The ranking, from records alone."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from math import exp

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_runbooks.analytics.risk.precursors import Kind, Precursor
from gpu_runbooks.analytics.risk.ranking import rank_records
from gpu_runbooks.inventory.hosts import Inventory
from gpu_runbooks.model.incident import PastIncident

AT = datetime(2027, 1, 4, tzinfo=UTC)
HOUR = 1 / 24


def failed(node, days_ago, lasted=HOUR, fault=None):
    start = AT - timedelta(days=days_ago)
    return PastIncident(node, start, None if lasted is None else start + timedelta(days=lasted), fault)


def fleet(size):
    return Inventory({f"n{number}": () for number in range(size)}, (), "gpu_nodes")


def ranked(records, inventory=None, **more):
    return {it.node: it for it in rank_records(records, AT, inventory, **more).nodes}


# Whole hours, so that starts and ends often fall on each other and on the time of the ranking.
RECORDS = st.lists(
    st.builds(
        lambda node, ago, lasted, fault: failed(node, ago * HOUR, lasted and lasted * HOUR, fault),
        st.sampled_from(["n0", "N0", "n1", "n2", "gone"]),
        st.integers(-3, 3) | st.integers(-100, 3000),
        st.none() | st.integers(0, 3) | st.integers(0, 500),
        st.sampled_from([None, "xid", "fan"]),
    ),
    max_size=15,
)


@settings(max_examples=80)
@given(RECORDS, st.sampled_from([None, fleet(4)]))
def test_nothing_later_matters(records, inventory):
    then = [
        it if it.resolved_at and it.resolved_at <= AT else replace(it, resolved_at=None)
        for it in records
        if it.started_at < AT
    ]
    ranking = rank_records(records, AT, inventory)
    assert ranking == rank_records(then, AT, inventory)
    assert all(0 < it.score < 1 and it.reasons for it in ranking.nodes)


@settings(max_examples=30)
@given(RECORDS)
def test_the_order_of_the_rows_does_not_matter(records):
    assert rank_records(records, AT, fleet(4)) == rank_records(records[::-1], AT, fleet(4))


def test_recent_and_repeated_failures_come_first_and_equals_go_by_name():
    records = [failed("n4", 1), failed("n3", 20), failed("n3", 40), failed("n2", 20), failed("n5", 300)]
    assert list(ranked(records, fleet(7))) == ["n4", "n3", "n2", "n5", "n0", "n1", "n6"]


def test_a_failure_counts_half_as_much_after_a_week_whether_or_not_the_node_is_back():
    nodes = ranked([failed("once", 3, lasted=None), failed("twice", 10), failed("twice", 17), failed("twice", 17.001)])
    assert nodes["once"].score == pytest.approx(nodes["twice"].score, rel=0.001)
    assert (nodes["once"].down, nodes["once"].reasons) == (True, ["failed 3 days ago and is still down"])


def test_the_scores_are_calibrated_where_failures_repeat():
    """The simulated fleet's base and slope are far from the defaults, so only a working fit passes."""
    chance, records, truth = random.Random(3), [], {}
    for node in fleet(1000).nodes:
        days_ago = []
        for week in range(210, -1, -7):
            truth[node] = 1 - exp(-0.04) * (1 + sum(0.5 ** ((it - week) / 7) for it in days_ago)) ** -0.6
            if week and chance.random() < truth[node]:
                days_ago.append(week - chance.uniform(0.1, 6.9))
        records += [failed(node, it) for it in days_ago]
    assert max(truth.values()) > 0.35
    assert {node: it.score for node, it in ranked(records, fleet(1000)).items()} == pytest.approx(truth, rel=0.12)


def test_old_faults_found_on_the_first_day_do_not_raise_the_scores_of_other_nodes():
    assert ranked([failed(f"n{number}", 10) for number in range(50)], fleet(100))["n99"].score < 0.014


def test_without_an_inventory_a_nodes_first_failure_is_not_fitted():
    """Every known node has failed, so fitting first failures would give each a chance of 1 in 26 a week."""
    nodes = ranked([failed(f"n{days}", days) for days in range(1, 180)])
    assert nodes["n179"].score < 0.001


def test_failures_older_than_26_weeks_do_not_raise_the_scores():
    old = [failed(f"n{node}", days) for node in range(50) for days in range(250, 500, 60)]
    assert ranked(old, fleet(50))["n0"].score < 0.001


def test_a_ticket_that_nobody_closed_hides_no_later_failure():
    (node,) = ranked([failed("n0", 50, lasted=None)], from_runner=[failed("n0", 3)]).values()
    assert (node.down, node.reasons[1]) == (False, "2 failures on record, 2 in the last 90 days")


@pytest.mark.parametrize(
    ("imported", "failures"),
    [
        ([failed("n0", 5)], 1),
        ([failed("N0.example.org", 5 - HOUR / 2, lasted=None)], 1),
        ([failed("n0", 5.5, lasted=2)], 1),
        ([failed("n0", 5, fault="GPU 1"), failed("n0", 5, fault="GPU 2")], 1),
        ([failed("n0", 5), failed("n0", 5 - HOUR / 2)], 2),
        ([failed("n0", 4.5)], 2),
        ([failed("n1", 5)], 2),
    ],
)
def test_one_failure_counts_once(imported, failures):
    ranking = rank_records(imported, AT, fleet(2), from_runner=[failed("n0", 5, lasted=HOUR / 6)])
    assert (ranking.failures, len(ranking.nodes), any(it.down for it in ranking.nodes)) == (failures, 2, False)


@pytest.mark.parametrize("inventory", [fleet(300), None], ids=["inventory", "none"])
def test_where_failures_are_pure_chance_the_score_is_that_chance_and_lemons_are_rare(inventory):
    chance = random.Random(1)
    records = [failed(f"n{chance.randrange(300)}", chance.uniform(0, 200)) for _ in range(900)]
    nodes = ranked(records, inventory).values()
    # 0.015 failures a node and day are a chance of 10% in a week.
    assert sum(it.score for it in nodes) / len(nodes) == pytest.approx(0.10, abs=0.015)
    assert sum(it.lemon for it in nodes) <= 3


def test_where_a_few_nodes_have_most_failures_they_are_the_lemons():
    chance = random.Random(2)
    bad = [failed(f"n{node}", chance.uniform(3, 200)) for node in range(5) for _ in range(25)]
    rest = [failed(f"n{node}", chance.uniform(1, 200)) for node in range(5, 60)]
    nodes = list(ranked(bad + rest, fleet(200)).values())
    assert {it.node for it in nodes if it.lemon} == {"n0", "n1", "n2", "n3", "n4"}


@pytest.mark.parametrize(
    ("days_ago", "is_lemon"),
    [((5, 30, 80), True), ((5, 30), False), ((5, 30, 95), False), ((5, 5.5, 6, 6.5, 30), False)],
)
def test_a_lemon_has_three_separate_failures_in_90_days(days_ago, is_lemon):
    assert ranked([failed("n0", it) for it in days_ago], fleet(20))["n0"].lemon is is_lemon


def test_failures_that_every_node_shares_make_no_lemon():
    records = [failed(f"n{node}", days) for node in range(20) for days in (5, 30, 80)]
    assert not any(it.lemon for it in ranked(records, fleet(20)).values())


def test_the_reasons():
    records = [failed("n0", 40, fault="Lüfter\n defekt"), failed("n0", 20, fault="Lüfter\n defekt")]
    assert ranked([failed("n0", 120), *records, failed("n0", 1, 0.5, "x" * 500)], fleet(9))["n0"].reasons == [
        "a lemon: 3 separate failures in 90 days; other nodes average 0.0",
        f"failed 24 h ago ({'x' * 77}...) and returned 12 h ago",
        "4 failures on record, 3 in the last 90 days",
        "the same fault 2 times in the last 90 days (Lüfter defekt)",
    ]


def test_each_kind_of_trend_counts_once_and_is_kept_apart_from_what_was_measured():
    trends = [Precursor("n2", Kind.ECC, "a"), Precursor("n2", Kind.NVLINK, "b"), *[Precursor("n1", Kind.ECC, "c")] * 3]
    nodes = ranked([], fleet(3), trends=trends)
    assert [(it.node, it.reasons[1:]) for it in nodes.values()] == [("n2", ["a", "b"]), ("n1", ["c"]), ("n0", [])]
    assert {it.history_score for it in nodes.values()} == {nodes["n0"].score}
    assert nodes["n0"].score == pytest.approx(0.014, abs=0.001)


def test_a_held_node_is_down_whatever_a_later_ticket_says():
    (node,) = ranked([failed("n0", 5)], from_runner=[failed("n0", 10, lasted=None)]).values()
    assert (node.down, node.reasons[0]) == (True, "failed 5 days ago and is still down")


def test_of_outages_that_overlap_the_last_to_end_is_the_return():
    (node,) = ranked([failed("n0", 10, lasted=7), failed("n0", 8)]).values()
    assert node.reasons[0] == "failed 8 days ago and returned 3 days ago"


def test_a_node_that_flaps_does_not_make_every_failure_look_dangerous():
    others = [failed(f"n{number}", 3 * number) for number in range(1, 40)]
    flaps = [failed("n0", 5 + number / 500) for number in range(500)]
    assert ranked(others + flaps, fleet(400))["n1"].score < 0.06


@pytest.mark.parametrize(("first", "warnings"), [(1, 1), (27, 1), (29, 0)])
def test_a_short_history_is_warned_of(first, warnings):
    said = rank_records([failed("n0", first), failed("n1", 0.5)], AT, fleet(4)).warnings
    assert ["less than 28 days" in it for it in said] == [True] * warnings


def test_failures_centuries_apart_overflow_nothing():
    nodes = rank_records([failed("a", 20_000), failed("a", 1)], AT.replace(year=9000), fleet(1)).nodes
    assert [0 < it.score < 0.01 for it in nodes] == [True, True]
