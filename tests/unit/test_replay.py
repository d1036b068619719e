"""The replay of past incidents, and its command."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpu_runbooks.analytics.replay import Fleet, Timing, replay, summarise
from gpu_runbooks.model.incident import BlockReason, PastIncident
from gpu_runbooks.settings.sections import FleetLimits, RackLimits
from tests.support.in_process import invoke

START = datetime(2024, 3, 30, tzinfo=UTC)
TIMING = Timing(look=60, repair=600, reset=3600)
ROOMY = {"in_repair": 100, "out_of_service": 100, "breaker": 100}


def fault(node, start, lasts=20, name=None):
    """In minutes."""
    started_at = START + timedelta(minutes=start)
    return PastIncident(node, started_at, None if lasts is None else started_at + timedelta(minutes=lasts), name)


def run(records, racks=None, rack=None, **limits):
    fleet = Fleet(
        100, FleetLimits(**{**ROOMY, "investigations": 100, **limits}), racks or {}, RackLimits(**ROOMY | (rack or {}))
    )
    return replay(records, fleet, TIMING)


def minute(time):
    return None if time is None else (time - START.timestamp()) / 60


def admissions(replayed):
    return [(it.node, minute(it.admitted_at)) for it in replayed.incidents]


def waits(incident):
    return {key: seconds / 60 for key, seconds in incident.waits.items()}


def test_a_case_worked_out_on_paper():
    # a: admitted at 1, repaired at 11, back at 101. b: confirmed at 3, has the slot at 11, is back at 41.
    # c: confirmed at 21, when two are out; takes b's place at 41, is back at 61.
    # d, e, f: confirmed at 201, which trips. g is confirmed at 231, behind the open breaker, which is reset at 261.
    # Then d; e when d's repair ends at 271; f when d is back at 281; g when e is back at 291.
    burst = [fault("d", 200, name="fan"), fault("e", 200, name="psu"), fault("f", 200, name="psu"), fault("g", 230)]
    history = [fault("a", 0, 100), fault("b", 2, 30), fault("c", 20), *burst]
    replayed = run(history, in_repair=1, out_of_service=2, breaker=3)
    assert admissions(replayed) == list(zip("abcdefg", (1, 11, 41, 261, 271, 281, 291), strict=True))
    assert [it.waited / 60 for it in replayed.incidents] == [0, 8, 20, 60, 70, 80, 60]
    figures = summarise(replayed)
    assert (figures["incidents"], figures["at_once"], figures["waited"]) == (7, 1, 6)
    assert {it["gate"]: (it["incidents"], it["total_seconds"] / 60) for it in figures["waits"]} == {
        "breaker_open": (4, 60 + 60 + 60 + 30),
        "budget_in_repair": (4, 8 + 10 + 10 + 10),
        "budget_out_of_service": (3, 20 + 10 + 20),
    }
    faults = [{"fault": "psu", "nodes": 2}, {"fault": "fan", "nodes": 1}]
    assert figures["trips"][0].pop("cause") == "3 nodes failed within 15 min"
    assert figures["trips"] == [
        {"at": "2024-03-30T03:21:00+00:00", "scope": "fleet", "nodes": 4, "went_ahead": 0, "faults": faults}
    ]
    assert figures["scopes"][0]["peaks"] == {"in_repair": 1, "out_of_service": 2}


def test_overlapping_faults_of_a_node_are_one_incident():
    replayed = run([fault("a", 0, 30), fault("a", 0, 5), fault("a", 20, 30), fault("a", 45, 1), fault("a", 50)])
    assert [(len(it.records), minute(it.back_at)) for it in replayed.incidents] == [(4, 50), (1, 71)]


def test_a_node_counts_once_and_only_within_the_window():
    assert run([fault("a", 0, 1), fault("a", 12, 1), fault("b", 13)], breaker=3).trips == []
    assert run([fault("a", 0), fault("b", 5), fault("c", 15)], breaker=3).trips == []
    (trip,) = run([fault("a", 0), fault("b", 5), fault("c", 14)], breaker=3).trips
    assert (minute(trip.at), trip.went_ahead) == (15, 2)


def test_what_was_confirmed_before_a_reset_does_not_count_again():
    replayed = run([fault("a", 0), fault("b", 0), fault("c", 59), fault("d", 62)], breaker=2)
    assert len(replayed.trips) == 1
    assert admissions(replayed) == [("a", 61), ("b", 61), ("c", 61), ("d", 63)]


def test_the_first_nodes_of_a_burst_wait_until_the_others_are_inspected():
    replayed = run([fault(node, 0) for node in "abc"], breaker=3, investigations=1)
    first, _, last = replayed.incidents
    assert waits(first) == {("fleet", BlockReason.OTHERS_UNEXAMINED): 2, ("fleet", BlockReason.BREAKER_OPEN): 60}
    assert waits(last) == {("fleet", BlockReason.BUDGET_INVESTIGATIONS): 2, ("fleet", BlockReason.BREAKER_OPEN): 60}
    assert replayed.trips[0].went_ahead == 0


def test_a_rack_holds_up_only_its_own_nodes():
    history = [fault("a", 0), fault("b", 0), fault("c", 1), fault("d", 2)]
    replayed = run(history, {"a": "r1", "b": "r1", "c": "r2"}, {"breaker": 2, "in_repair": 1})
    assert admissions(replayed) == [("a", 61), ("b", 71), ("c", 2), ("d", 3)]
    assert waits(replayed.incidents[1]) == {
        ("rack r1", BlockReason.BREAKER_OPEN): 60,
        ("rack r1", BlockReason.BUDGET_IN_REPAIR): 10,
    }
    assert [it.scope.name for it in replayed.trips] == ["rack r1"]


def test_an_open_incident_keeps_its_place_to_the_end():
    replayed = run([fault("a", 0, None), fault("b", 30), fault("b", 90)], out_of_service=1)
    assert admissions(replayed) == [("a", 1), ("b", None)]
    assert (summarise(replayed)["still_waiting"], replayed.incidents[1].waited / 60) == (1, 59)


RACKS = dict(zip("abcdefg", "1112223", strict=True))
histories = st.lists(
    st.builds(fault, st.sampled_from("abcdefgh"), st.integers(0, 120), st.integers(0, 90)), min_size=8, max_size=30
)
limits = st.fixed_dictionaries(
    {"in_repair": st.integers(1, 3), "out_of_service": st.integers(1, 5), "breaker": st.integers(2, 7)}
)


def obstacles(replayed, scope, now):
    """Counted afresh from the incidents' times: nodes in repair, nodes out, and open breakers."""
    own = [it for it in replayed.incidents if scope in it.scopes and it.admitted_at <= now]
    return (
        sum(now < it.admitted_at + TIMING.repair for it in own),
        sum(now < it.back_at for it in own),
        sum(it.scope is scope.scope and it.at <= now < it.at + TIMING.reset for it in replayed.trips),
    )


@given(histories, limits, limits, st.integers(1, 4))
def test_no_budget_is_exceeded_and_nothing_passes_an_open_breaker(history, fleet, rack, looks):
    replayed = run(history, RACKS, rack, **fleet, investigations=looks)
    for scope in (replayed.fleet, *replayed.racks):
        seen = [obstacles(replayed, scope, it.admitted_at) for it in replayed.incidents if scope in it.scopes]
        in_repair, out, tripped = map(max, zip((0, 0, 0), *seen, strict=True))
        assert scope.peak_in_repair == in_repair <= scope.scope.in_repair
        assert scope.peak_out_of_service == out <= scope.scope.out_of_service
        assert not tripped


@given(histories, limits, limits)
def test_nothing_waits_while_there_is_room(history, fleet, rack):
    def is_full(scope, now):
        in_repair, out, _ = obstacles(replayed, scope, now)
        return in_repair >= scope.scope.in_repair or out >= scope.scope.out_of_service

    replayed = run(history, RACKS, rack | {"breaker": 100}, **fleet | {"breaker": 100})
    for it in replayed.incidents:
        minutes = range(int(it.reported_at) + TIMING.look, int(it.admitted_at), 60)
        assert all(any(is_full(scope, now) for scope in it.scopes) for now in minutes)
        for scope in it.scopes:
            charged = sum(wait for (name, _), wait in waits(it).items() if name == scope.scope.name)
            assert charged == sum(is_full(scope, now) for now in minutes)


@given(histories, limits, limits)
def test_every_row_is_in_one_incident_whatever_their_order(history, fleet, rack):
    replayed = run(history, RACKS, rack, **fleet)
    assert Counter(record for it in replayed.incidents for record in it.records) == Counter(history)
    assert summarise(run(history[::-1], RACKS, rack, **fleet)) == summarise(replayed)


HISTORY = """node,started_at,resolved_at,fault,rack
gpu01.example.org,2024-03-30 10:00,2024-03-30 18:00,[bold]PSU,
gpu02,2024-03-30 10:00,2024-03-30 18:00,[bold]PSU,
retired,2024-03-30 10:00,,Fan,r1
"""


def command(*arguments, history=HISTORY):
    return invoke("replay", *arguments, stdin=history)


@pytest.mark.parametrize(("arguments", "size"), [((), (3, "file")), (("--nodes", "400"), (400, "option"))])
def test_the_command_says_where_the_fleets_size_is_from(arguments, size):
    document = json.loads(command("-", "--json", *arguments).stdout)
    assert (document["nodes"], document["nodes_from"]) == size


def test_the_command_uses_the_sites_settings_inventory_and_racks():
    hosts = {f"gpu0{number}": {} for number in range(1, 7)} | {"gpu06": {"runbook_rack": "r2"}}
    Path("hosts.yml").write_text(yaml.safe_dump({"gpu_nodes": {"hosts": hosts, "vars": {"runbook_rack": "r1"}}}))
    Path("gpu-runbooks.yml").write_text("inventory: hosts.yml\nrack: {in_repair: 1, out_of_service: 100%, breaker: 3}")
    Path("past.csv").write_text(HISTORY)
    document = json.loads(command("past.csv", "--json", "--reset-after", "5", "--repair-minutes", "2").stdout)
    assert (document["nodes"], document["nodes_from"]) == (6, "inventory")
    assert {it["scope"]: it["nodes"] for it in document["scopes"]} == {"fleet": 6, "rack r1": 6, "rack r2": 1}
    assert [(it["scope"], it["nodes"]) for it in document["trips"]] == [("rack r1", 3)]
    assert {it["gate"]: it["longest_seconds"] for it in document["waits"] if it["limits"] == "rack"} == {
        "breaker_open": 300,
        "budget_in_repair": 240,
    }


def test_the_screen_shows_a_faults_text_as_text():
    Path("gpu-runbooks.yml").write_text("fleet: {breaker: 3}")
    done = command("-", "--nodes", "2")
    assert done.exit_code == 0
    assert "0 went ahead at once, 3 waited" in done.stdout
    assert "[bold]PSU x2, Fan x1" in done.stdout
    assert "the file names 3 nodes, and the fleet has only 2" in done.stderr


@pytest.mark.parametrize(
    ("file", "history", "said"),
    [
        ("absent.csv", "", "absent.csv cannot be read"),
        ("-", HISTORY.splitlines()[0], "holds no incidents"),
        ("-", HISTORY + "gpu03,yesterday", "line 5: started_at 'yesterday'"),
    ],
)
def test_bad_input_exits_with_2(file, history, said):
    done = command(file, "--json", history=history)
    assert done.exit_code == 2
    assert said in json.loads(done.stdout)["error"]
