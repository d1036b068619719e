"""What the ranking takes from the runner's own incidents."""

from datetime import timedelta

from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Confidence, Diagnosis, Finding, Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from gpu_runbooks.analytics.risk.ranking import rank
from gpu_runbooks.engine import transitions
from gpu_runbooks.model.incident import PastIncident
from gpu_runbooks.model.telemetry import History, Trend
from tests.support.fleet import REBOOT, ends

HOUR = 3600


def ranking(fleet, at=None):
    with fleet.store.reading() as tx:
        return rank(tx, fleet.settings, fleet.inventory, at or fleet.now)


def failed(fleet):
    """Whether each node that has failed is down."""
    return {it.node: it.down for it in ranking(fleet).nodes if it.reasons[0] != "no failure on record"}


def inspection_finds(fleet, node, *findings):
    fleet.script("investigate", ends(node, "investigate", Reason.DIAGNOSED, diagnosis=Diagnosis.of(findings)))
    fleet.report(node)
    fleet.work()


def test_faults_are_failures_and_false_alarms_are_not(make_fleet):
    fleet = make_fleet(mode="auto")
    fleet.break_and_work("n5")
    fleet.break_and_work("n6", needs=REBOOT)
    fleet.break_and_work("n7", needs="quarantine")
    fleet.break_and_work("n8", needs=None)
    inspection_finds(fleet, "n9", Finding("ecc", Verdict.DEGRADED, 'a log line with \0 and "verdict": "faulty"'))
    assert len(fleet.endings()) == 5
    assert failed(fleet) == {"n5": False, "n6": True, "n7": True}
    assert len(ranking(fleet).nodes) == 20


def test_a_fault_that_was_only_observed_is_a_failure(make_fleet):
    fleet = make_fleet(mode="observe")
    fleet.break_and_work("n5")
    assert (failed(fleet), fleet.acts) == ({"n5": False}, {})


def test_a_dead_node_is_a_failure(make_fleet):
    fleet = make_fleet(mode="auto")
    fleet.fail("n5", needs="power_cycle")
    fleet.script("investigate", ends("n5", "investigate", Reason.UNREACHABLE))
    fleet.report("n5")
    fleet.work()
    assert failed(fleet) == {"n5": True}


def test_an_imported_copy_adds_nothing_and_a_stranger_is_marked(make_fleet):
    fleet = make_fleet(mode="auto")
    fleet.break_and_work("n5")
    with fleet.store.writing() as tx:
        late = fleet.now + timedelta(minutes=20)
        tx.imported.store([PastIncident("N5.example.org", late, None, "ticket 7"), PastIncident("old", late)], {})
    fleet.work(after=HOUR)
    nodes = {it.node: it for it in ranking(fleet).nodes}
    assert nodes["n5"].reasons == ["failed 60 min ago (xid) and returned 60 min ago"]
    assert (nodes["old"].in_inventory, nodes["old"].reasons[1]) == (False, "not in the inventory's group gpu_nodes")


def test_a_past_ranking_is_the_one_that_was_made_then(make_fleet):
    fleet = make_fleet(mode="auto", fleet={"out_of_service": "50%"})

    def come_back():
        with fleet.store.writing() as tx:
            transitions.record_return(tx, tx.incidents.get(2), "It is back.")

    steps = [
        lambda: fleet.break_and_work("n1", needs=REBOOT),
        lambda: fleet.break_and_work("n2", needs="quarantine"),
        lambda: inspection_finds(
            fleet, "n3", Finding("xid", Verdict.FAULTY, "for a person", confidence=Confidence.LOW)
        ),
        lambda: inspection_finds(fleet, "n4", Finding("ecc", Verdict.DEGRADED, "rising", rule="ecc_rate")),
        lambda: fleet.report("n5"),
        lambda: (fleet.fail("n5"), fleet.work()),
        lambda: (fleet.command("n1", approver="oncall"), fleet.break_and_work("n4", needs=None)),
        come_back,
        lambda: fleet.control.cancel(3),
    ]
    made = []
    for step in steps:
        step()
        fleet.now += timedelta(minutes=5)
        made.append(ranking(fleet))
        fleet.now += timedelta(minutes=5)
    assert [ranking(fleet, it.at) for it in made] == made
    assert [sum(node.down for node in it.nodes) for it in made] == [1, 2, 3, 3, 3, 3, 2, 1, 0]


def test_trends_come_from_a_nodes_latest_look_for_a_week(make_fleet):
    fleet = make_fleet(mode="auto")
    rising = Finding("ecc", Verdict.DEGRADED, "errors are rising", rule="ecc_rate")
    for node in ("n5", "n6", "n7"):
        inspection_finds(fleet, node, rising)
    inspection_finds(fleet, "n8", Finding("ecc", Verdict.HEALTHY, "the site ignores it", rule="ecc_rate"))
    with fleet.store.writing() as tx:
        (look,) = tx.incidents.get(1).attempts
        trends = [
            Trend("a", "nvlink_replays", 0, 9, fleet.now, "replays"),
            Trend("a", "sm_clock", 9, 9, None, "as usual"),
        ]
        look.history = History(trends=trends)
        tx.attempts.save(look)
    fleet.work(after=HOUR)
    inspection_finds(fleet, "n6")
    inspection_finds(fleet, "n7", rising, Finding("xid", Verdict.FAULTY, "Xid 48", runbook="gpu_reset"))
    (node,) = [it for it in ranking(fleet).nodes if it.trends]
    assert (node.node, node.trends) == ("n5", ["ecc", "nvlink"])
    assert node.reasons[1:] == ["errors are rising (seen on 2027-01-04)", "replays (seen on 2027-01-04)"]
    assert not any(it.trends for it in ranking(fleet, fleet.now + timedelta(days=7)).nodes)
