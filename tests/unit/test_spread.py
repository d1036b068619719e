"""A fault that spreads slowly trips the breaker, in the runner and in a replay alike."""

from datetime import UTC, datetime, timedelta
from itertools import cycle

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis, Finding, Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from gpu_runbooks.analytics.replay import Fleet, Timing, replay
from gpu_runbooks.model.incident import PastIncident
from gpu_runbooks.settings.sections import FleetLimits, RackLimits
from tests.support.fleet import RESET, ends

START = datetime(2027, 1, 4, tzinfo=UTC)


def replayed(nodes, minutes, faults):
    starts = (START + timedelta(minutes=minutes * number) for number in range(nodes))
    records = [
        PastIncident(f"n{number}", at, at + timedelta(minutes=20), fault and fault.format(number))
        for number, (at, fault) in enumerate(zip(starts, cycle(faults)))
    ]
    return replay(records, Fleet(nodes, FleetLimits(), {}, RackLimits()), Timing()).trips


def sweep(fleet, minutes, xids, nodes):
    for node, xid in zip(nodes, cycle(xids)):
        found = Diagnosis.of([Finding("xid", Verdict.FAULTY, f"Xid {xid} on {node}", "0000:3b:00", RESET, xid)])
        fleet.script("investigate", ends(node, "investigate", Reason.DIAGNOSED, diagnosis=found, scheduler_read=True))
        fleet.break_and_work(node)
        fleet.work(after=60 * minutes)


@pytest.mark.parametrize(
    ("minutes", "xids", "repaired", "cause"),
    [
        (4, [119], 4, "5 nodes failed with xid 119 within 6 h"),
        (120, [119], 9, "10 nodes failed with xid 119 within 1 d"),
        (30, [119, 48], 8, "5 nodes failed with xid 119 within 6 h"),
        (4, range(1, 99), 9, "10 nodes failed within 1 h"),
    ],
)
def test_the_runner_and_the_replay_stop_a_sweep_at_the_same_node(make_fleet, minutes, xids, repaired, cause):
    fleet = make_fleet(nodes=400)
    sweep(fleet, minutes, xids, list(fleet.nodes)[: repaired + 2])
    (page,) = fleet.notifications("page")
    assert (len(fleet.acts), fleet.fenced, cause in page.body) == (repaired, [], True)
    trip = replayed(400, minutes, [f"Xid {it}" for it in xids])[0]
    assert (trip.cause, trip.at) == (cause, (START + timedelta(minutes=minutes * repaired, seconds=30)).timestamp())


def test_different_faults_at_an_ordinary_pace_trip_nothing(make_fleet):
    fleet = make_fleet(nodes=400)
    sweep(fleet, 60, [119, 48, 79], list(fleet.nodes)[:12])
    assert (len(fleet.acts), replayed(400, 60, ["fault {}"])) == (12, [])


def test_after_a_reset_only_new_nodes_count_and_a_sweep_that_goes_on_trips_again(make_fleet):
    fleet = make_fleet(nodes=400)
    sweep(fleet, 30, [119], list(fleet.nodes)[:5])
    fleet.control.reset_breakers(None)
    fleet.work(after=1)
    sweep(fleet, 30, [119], list(fleet.nodes)[5:11])
    assert (len(fleet.acts), len(fleet.notifications("page"))) == (9, 2)


def test_a_sweep_within_a_rack_stops_that_rack_alone(make_fleet):
    fleet = make_fleet(nodes=400, rack_size=20)
    sweep(fleet, 30, [119], ["n1", "n2", "n3", "n4", "n5", "n6", "n21"])
    assert (list(fleet.acts), [it.title for it in fleet.notifications("page")]) == (
        ["n1", "n2", "n21"],
        ["The breaker of rack r1 is open"],
    )


@pytest.mark.parametrize(
    ("nodes", "minutes", "fault", "went_ahead"),
    [
        (8, 4, "Xid 79", 3),
        (16, 480, "Xid 79", 7),
        (64, 60, "Xid 79", 4),
        (400, 240, "Xid 79", 19),
        (400, 540, "Xid 79", 39),
        (2000, 4, "Xid 79", 24),
        (10_000, 4, "Xid 79", 249),
        (400, 30, "Fan: Speed Critical", 4),
        (400, 30, "NVRM: Xid 79 on n{0}, pid {0}", 4),
        (400, 30, "n{0}: GPU {0} (0000:{0:02x}:00.0) has fallen off the bus", 4),
        (400, 4, None, 9),
        (400, 20, "Unknown Error", 39),
    ],
)
def test_other_paces_fleets_and_faults(nodes, minutes, fault, went_ahead):
    assert replayed(nodes, minutes, [fault])[0].went_ahead == went_ahead
