"""Budgets and breakers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Job
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Domain
from gpu_runbooks.engine import inspection, views
from gpu_runbooks.errors import StateConflict
from gpu_runbooks.executors.executor import PlayResult
from tests.support.fleet import REBOOT, RESET


def nodes(first, last):
    return [f"n{number}" for number in range(first, last + 1)]


def test_a_faulty_node_stays_in_service_until_the_budget_has_room(make_fleet):
    fleet = make_fleet(fleet={"out_of_service": 2})
    fleet.break_and_work("n1", "n2", needs="quarantine")
    fleet.break_and_work("n3")
    assert (fleet.endings()[2], fleet.fenced) == (("n3", "waiting", "budget_out_of_service"), ["n1", "n2"])
    assert [it.title for it in fleet.notifications("page")] == ["n3: waiting (budget_out_of_service), incident 3"]

    fleet.fail("n1", needs=None)
    fleet.work(after=1)
    inspection.resync_all(fleet.store, fleet.settings, fleet.inventory, fleet)
    fleet.work()
    assert (fleet.acts, fleet.fenced) == ({"n3": [RESET]}, ["n2"])
    assert [bool(fleet.incident(number).returned_at) for number in (1, 2)] == [True, False]


def test_a_command_finds_out_for_itself_that_a_held_node_has_returned(make_fleet):
    fleet = make_fleet(fleet={"out_of_service": 1})
    fleet.break_and_work("n1", needs="quarantine")
    fleet.fail("n2")
    assert fleet.command("n2", approver="oncall")[0].reason == "budget_out_of_service"
    fleet.fail("n1", needs=None)
    fleet.now = fleet.now.replace(minute=1)
    assert fleet.command("n2")[0].state == "recovered"


def test_a_node_that_has_left_the_inventory_frees_its_place(make_fleet):
    fleet = make_fleet()
    fleet.break_and_work("n20", needs="quarantine")
    smaller = make_fleet(nodes=19)
    smaller.work(after=1)
    inspection.resync_all(smaller.store, smaller.settings, smaller.inventory, smaller)
    assert (smaller.incident().is_out, smaller.plays) == (False, [])


def test_a_node_is_charged_once_for_its_whole_ladder(make_fleet):
    fleet = make_fleet(fleet={"out_of_service": 1, "in_repair": 1, "breaker": 2}, needs_approval=[])
    fleet.break_and_work("n1", cured_by="power_cycle")
    assert fleet.acts == {"n1": [RESET, REBOOT, "power_cycle"]}


def test_a_long_drain_holds_no_repair_slot_and_is_asked_about_less_and_less(make_fleet):
    fleet = make_fleet(fleet={"in_repair": 1})
    fleet.break_and_work("n1", jobs=[Job("job 1")])
    fleet.break_and_work("n2")
    assert [ending[1:] for ending in fleet.endings()] == [("waiting", "jobs_running"), ("recovered", "repaired")]
    sleeps = []
    while len(sleeps) < 40:
        sleeps.append((fleet.incident().wake_at - fleet.now).total_seconds())
        fleet.work(after=sleeps[-1])
    assert (sleeps[0], sleeps[-1], sleeps) == (2, 300, sorted(sleeps))
    with fleet.store.reading() as tx:
        assert sum(bool(tx.attempts.artifacts(it)[1]) for it in fleet.incident().repairs) == 2
    assert len(fleet.notifications("notify")) == 2


def test_a_racks_budget_holds_back_only_that_rack(make_fleet):
    fleet = make_fleet(rack_size=10, rack={"out_of_service": 1})
    fleet.break_and_work("n1", needs="quarantine")
    fleet.break_and_work("n2", "n11")
    assert (fleet.acts, fleet.incident(2).reason) == ({"n11": [RESET]}, "budget_out_of_service")
    assert "rack r1" in fleet.incident(2).message


def test_workers_that_ask_at_once_cannot_overdraw_a_budget(make_fleet):
    fleet = make_fleet(fleet={"in_repair": 2, "out_of_service": 20, "breaker": 20, "investigations": 8})
    fleet.fail(*nodes(1, 8))
    go_on, refused = threading.Event(), threading.Semaphore(0)
    fleet.during = lambda node, phase: go_on.wait(60)

    def work_on(node):
        fleet.command(node)
        refused.release()

    with ThreadPoolExecutor(8) as workers:
        working = [workers.submit(work_on, node) for node in nodes(1, 8)]
        assert all(refused.acquire(timeout=60) for _ in range(6))
        with fleet.store.reading() as tx:
            used = views.status(tx, fleet.settings, fleet.inventory)["scopes"][0]["in_repair"]
        go_on.set()
        assert [it.result() for it in working] == [None] * 8
    assert (used, len(fleet.acts)) == ({"used": 2, "limit": 2}, 2)
    fleet.work()
    assert list(fleet.acts.values()) == [[RESET]] * 8


def test_inspections_are_capped(make_fleet):
    fleet = make_fleet(fleet={"investigations": 1})
    run, seen = fleet.run, []

    def ask_about_another_meanwhile(play, observer):
        if play.nodes == ["n1"]:
            seen.append(fleet.command("n2")[0].reason)
        return run(play, observer)

    fleet.run = ask_about_another_meanwhile
    fleet.command("n1")
    fleet.work(after=2)
    assert (seen, fleet.incident(2).state) == (["budget_investigations"], "no_action")


@pytest.mark.parametrize("by_command", [False, True])
def test_forty_nodes_of_one_rack_are_one_page_and_no_reboot(make_fleet, by_command):
    fleet = make_fleet(nodes=400, rack_size=40, needs_approval=[], rack={"breaker": 4})
    fleet.fail(*nodes(1, 40), needs=REBOOT)
    (fleet.command if by_command else fleet.report)(*nodes(1, 40))
    fleet.work()
    fleet.work(after=10)
    assert (fleet.fenced, {ending[1:] for ending in fleet.endings()}) == ([], {("waiting", "breaker_open")})
    (page,) = fleet.notifications("page")
    assert (page.title, "breaker reset --rack r1" in page.body) == ("The breaker of rack r1 is open", True)

    fleet.break_and_work("n41")
    assert fleet.acts == {"n41": [RESET]}


def test_by_default_too_a_failing_rack_leaves_the_rest_of_the_fleet_alone(make_fleet):
    fleet = make_fleet(nodes=400, rack_size=40)
    fleet.break_and_work(*nodes(1, 40))
    fleet.break_and_work("n41")
    fleet.work(after=10)
    assert ([it.title for it in fleet.notifications("page")], fleet.acts) == (
        ["The breaker of rack r1 is open"],
        {"n41": [RESET]},
    )


@pytest.mark.parametrize(("rack_size", "breaker"), [(None, "abc.7"), (40, "r1")])
def test_an_nvlink_domain_is_the_rack_of_nodes_that_the_inventory_gives_none(make_fleet, rack_size, breaker):
    fleet = make_fleet(nodes=400, rack_size=rack_size)
    fleet.break_and_work(*nodes(1, 4), domain=Domain("abc.7", 18, ""))
    fleet.break_and_work("n41", domain=Domain("def.7", 18, ""))
    fleet.work(after=10)
    assert [it.title for it in fleet.notifications("page")] == [f"The breaker of rack {breaker} is open"]
    assert fleet.acts["n41"] == [RESET]
    assert fleet.acts.keys().isdisjoint(nodes(3, 4))


def test_false_alarms_trip_nothing_and_the_one_real_fault_is_repaired(make_fleet):
    fleet = make_fleet(nodes=78)
    fleet.fail("n1")
    fleet.command(*nodes(1, 78))
    assert (fleet.acts, fleet.notifications("page")) == ({"n1": [RESET]}, [])


def test_a_stream_of_false_alarms_does_not_hold_a_repair_back_for_ever(make_fleet):
    fleet = make_fleet()
    fleet.fail("n1")
    fleet.report(*nodes(1, 10))
    fleet.work()
    assert fleet.incident().reason == "others_unexamined"
    fleet.now = fleet.now.replace(minute=2)
    fleet.report(*nodes(2, 10))
    fleet.work()
    assert (fleet.plays[10].playbook, fleet.plays[10].nodes) == (RESET, ["n1"])
    assert fleet.incident().state == "recovered"


def test_the_breaker_stays_open_until_it_is_reset_and_the_backlog_is_diagnosed_afresh(make_fleet):
    fleet = make_fleet()
    fleet.break_and_work(*nodes(1, 6))
    fleet.work(after=3 * 86400)
    fleet.break_and_work("n7")
    assert (fleet.fenced, len(fleet.notifications("page"))) == ([], 1)

    fleet.fail(*nodes(1, 4), needs=None)
    fleet.fail("n5", needs="driver_reload")
    with pytest.raises(StateConflict, match="rack r9 is not open; open: fleet"):
        fleet.control.reset_breakers("r9")
    assert fleet.control.reset_breakers(None, "the new driver is rolled back") == ["fleet"]
    fleet.plays.clear()
    fleet.work()
    assert fleet.acts == {"n5": ["driver_reload"], "n6": [RESET], "n7": [RESET]}
    assert {play.playbook for play in fleet.plays if play.nodes[0] in nodes(1, 4)} == {"investigate"}
    assert [it.actor for it in fleet.trail() if it.action.startswith("breaker")] == ["gpu-runbooks", "oncall"]


@pytest.mark.parametrize("rack_size", [None, 10])
def test_what_a_person_has_seen_does_not_trip_a_breaker_again(make_fleet, rack_size):
    fleet = make_fleet(rack_size=rack_size)
    fleet.break_and_work(*nodes(1, 8))
    fleet.work(after=10)
    fleet.control.reset_breakers(None)
    fleet.work()
    assert len(fleet.acts) == 8


@pytest.mark.parametrize(("apart", "repaired"), [(60, 4), (300, 8)])
def test_the_breaker_counts_nodes_within_its_window(make_fleet, apart, repaired):
    fleet = make_fleet(fleet={"same_fault_window": 900})
    for node in nodes(1, 8):
        fleet.break_and_work(node)
        fleet.work(after=apart)
    assert len(fleet.acts) == repaired


def test_one_node_that_keeps_failing_is_one_node_to_the_breaker(make_fleet):
    fleet = make_fleet()
    for _ in range(6):
        fleet.break_and_work("n1")
    assert (len(fleet.acts["n1"]), fleet.notifications("page")) == (6, [])


def test_observing_charges_nothing_and_trips_nothing(make_fleet):
    fleet = make_fleet(mode="observe")
    fleet.break_and_work(*nodes(1, 10))
    assert {ending[1:] for ending in fleet.endings()} == {("no_action", "check_mode")}
    assert (all(play.check for play in fleet.plays), fleet.notifications("page")) == (True, [])
    assert "gpu_reset would run" in fleet.notifications("notify")[0].body


@pytest.mark.parametrize("paused", [False, True])
def test_a_rack_that_failed_during_a_pause_or_an_outage_is_still_one_event(make_fleet, paused):
    fleet = make_fleet(nodes=400, rack_size=40, needs_approval=[])
    fleet.fail(*nodes(1, 12), needs=REBOOT)
    fleet.report(*nodes(1, 12))
    if paused:
        fleet.control.pause("fleet", fleet.now.replace(hour=13))
        fleet.work()
    fleet.work(after=3600)
    assert (fleet.fenced, fleet.acts, len(fleet.notifications("page"))) == ([], {}, 1)


def test_a_rack_that_fails_while_the_fleets_breaker_is_open_has_its_own_page(make_fleet):
    fleet = make_fleet(nodes=400, rack_size=40)
    fleet.break_and_work("n1", "n41", "n81", "n121", "n161")
    fleet.work(after=3600)
    fleet.break_and_work(*nodes(201, 205))
    assert [it.title.split(" of ")[1] for it in fleet.notifications("page")] == ["the fleet is open", "rack r6 is open"]


def test_a_run_that_was_interrupted_before_its_fence_has_to_be_admitted_again(make_fleet):
    fleet = make_fleet(fleet={"out_of_service": 1})
    fleet.fail("n1", "n2", jobs=[Job("job 1")])
    fleet.script(RESET, lambda *_: (fleet.closing.set(), PlayResult(killed=True))[1])
    fleet.command("n1")
    fleet.closing.clear()
    fleet.now = fleet.now.replace(second=1)
    fleet.command("n2")
    for _ in range(3):
        fleet.work(after=30)
    assert (fleet.fenced, fleet.control.cancel(1).state) == (["n2"], "cancelled")


def test_a_command_on_many_nodes_does_not_starve_the_service(make_fleet):
    fleet = make_fleet(fleet={"breaker": 20})
    fleet.fail("n1")
    fleet.during = lambda node, phase: (node, phase) == ("n1", "fence") and fleet.break_and_work("n20")
    fleet.command(*nodes(1, 6))
    assert list(fleet.acts) == ["n1", "n20"]
