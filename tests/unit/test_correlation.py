"""Duplicates, repeats, and stalls that another node explains."""

from datetime import timedelta
from itertools import count

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Job
from gpu_runbooks.model.signal import Signal
from tests.support.fleet import RESET

SHARED = [Job("job 7", "7", nodes=3, node_list="n[1-3]")]


def test_two_hundred_deliveries_are_one_signal_before_and_after_the_repair(make_fleet):
    fleet = make_fleet()
    fleet.fail("n1")
    assert [fleet.report("n1", key="a").stored for _ in range(200)] == [1] + [0] * 199
    fleet.work()
    assert fleet.report("n1", key="a").duplicates == 1
    fleet.work()
    assert (len(fleet.endings()), len(fleet.plays)) == (1, 2)


def test_a_stuck_gauge_gets_an_inspection_every_four_hours_and_no_repair(make_fleet):
    """The inspection is what catches a second fault with the same Xid, which the gauge cannot show."""
    fleet = make_fleet()
    fleet.fail("n1")
    for _ in range(3):
        fleet.report("n1", key="a")
        fleet.work()
        fleet.work(after=4 * 3600)
    assert ([state for _, state, _ in fleet.endings()], fleet.acts) == (
        ["recovered", "no_action", "no_action"],
        {"n1": [RESET]},
    )
    assert len(fleet.notifications("notify")) == 1


def test_a_stream_of_alerts_about_one_fault_costs_what_one_alert_does(make_fleet):
    fleet, keys = make_fleet(), map(str, count())
    began = fleet.store.clock() - timedelta(seconds=30)

    def another(*_):
        assert fleet.report("n1", key=next(keys), xid=119, started_at=began).stored == 1

    fleet.fail("n1")
    fleet.during = another
    for _ in range(3):
        another()
        fleet.work(after=60)
    assert (fleet.endings(), len(fleet.plays)) == ([("n1", "recovered", "repaired")], 2)


NEWS = {
    "another Xid": lambda now: {"xid": 79},
    "another GPU": lambda now: {"gpu": "1"},
    "a later start": lambda now: {"started_at": now + timedelta(seconds=1)},
    "a later start by a slow clock": lambda now: {"started_at": now - timedelta(seconds=29)},
    "an earlier start": lambda now: {"started_at": now - timedelta(hours=1)},
    "other words": lambda now: {"detail": "it is still broken"},
    "no start": lambda now: {"started_at": None},
    "a request": lambda now: {"runbook": "investigate"},
}


@pytest.mark.parametrize("when", ["during the repair", "after the end"])
@pytest.mark.parametrize("news", NEWS)
def test_an_alert_that_may_be_about_a_new_fault_gets_an_inspection(make_fleet, news, when):
    fleet = make_fleet()
    first = {"gpu": "0", "xid": 119, "started_at": fleet.store.clock() - timedelta(seconds=30)}

    def second():
        fleet.report("n1", key="b", **first | NEWS[news](fleet.store.clock()))

    if when == "during the repair":
        fleet.during = lambda _, phase: phase == "act" and second()
    fleet.fail("n1")
    fleet.report("n1", key="a", **first)
    fleet.work()
    if when == "after the end":
        second()
        fleet.work()
    assert (len(fleet.plays), fleet.acts) == (3, {"n1": [RESET]})


def test_a_stuck_gauges_repeat_is_not_dropped_just_after_a_long_drain(make_fleet):
    fleet = make_fleet()
    gauge = {"key": "a", "xid": 119, "started_at": fleet.now}
    fleet.fail("n1", jobs=SHARED)
    fleet.report("n1", **gauge)
    fleet.work()
    fleet.nodes["n1"].jobs = []
    fleet.work(after=4 * 3600)
    assert fleet.endings() == [("n1", "recovered", "repaired")]
    assert fleet.report("n1", **gauge).incidents == {"n1": 2}


def test_a_dry_run_by_hand_does_not_use_up_the_alert(make_fleet):
    fleet = make_fleet()
    fleet.fail("n1")
    fleet.controller(check=True).handle([Signal(node="n1", xid=119, started_at=fleet.now)], "oncall")
    fleet.report("n1", key="a", xid=119, started_at=fleet.now)
    fleet.work()
    assert fleet.acts == {"n1": [RESET]}


def test_an_old_alert_gets_an_inspection_five_minutes_after_the_end(make_fleet):
    fleet = make_fleet()
    began = fleet.store.clock()
    fleet.fail("n1")
    for key in "ab":
        fleet.report("n1", key=key, xid=119, started_at=began)
        fleet.work()
        fleet.work(after=301)
    assert [state for _, state, _ in fleet.endings()] == ["recovered", "no_action"]


def test_alerts_that_our_own_act_causes_join_the_incident_and_repair_nothing(make_fleet):
    fleet = make_fleet()
    fleet.during = lambda node, phase: phase == "act" and fleet.report(node, key="exporter down", fault="gpu_lost")
    fleet.break_and_work("n1")
    assert (fleet.endings(), fleet.acts) == ([("n1", "recovered", "repaired")], {"n1": [RESET]})
    assert [play.playbook for play in fleet.plays] == ["investigate", RESET, "investigate"]


@pytest.mark.parametrize("stall_first", [False, True])
def test_stalls_on_the_other_nodes_of_a_job_join_the_faulty_nodes_incident(make_fleet, stall_first):
    fleet = make_fleet()
    fleet.fail("n1", jobs=SHARED)
    fleet.report("n1")
    if not stall_first:
        fleet.work()
    fleet.report("n2", "n3", "n4", fault="job_stall")
    fleet.work()
    assert [signal.node for signal in fleet.incident().related] == ["n2", "n3"]
    assert (len(fleet.incident().signals), {play.nodes[0] for play in fleet.plays}) == (1, {"n1", "n4"})


def test_a_peers_own_fault_is_its_own_incident(make_fleet):
    fleet = make_fleet()
    fleet.break_and_work("n1", jobs=SHARED)
    fleet.break_and_work("n2")
    assert fleet.acts == {"n2": [RESET]}
