"""The spare pool's rules, on a scheduler in memory that, like Slurm, has no conditional write."""

import copy
import itertools
import random
import threading
from dataclasses import dataclass, field

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions import spare_step, spares
from ansible_collections.gpu.runbooks.plugins.module_utils.actions import spares as pools
from ansible_collections.gpu.runbooks.plugins.module_utils.actions.spares import Readiness
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import conclusion
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason, Stop
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import FACT, Outcome, Run
from ansible_collections.gpu.runbooks.plugins.module_utils.model.settings import Settings
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.scheduler import NodeState, Tag
from benchmarks.simulation.playbook import Playbook
from gpu_runbooks.engine import inspection
from gpu_runbooks.executors.executor import PlayResult
from tests.support.fleet import Killed, ends
from tests.support.node import stops
from tests.support.spares import NAMES, Site


@dataclass
class Board:
    nodes: dict = field(default_factory=lambda: {name: NodeState("IDLE", False, names=[name]) for name in NAMES})
    before_call: object = lambda: None

    def connect(self, name, _gpus):
        return Client(self, name)


@dataclass
class Client:
    board: Board
    name: str
    effect = "fenced"

    def survey(self):
        self.board.before_call()
        return copy.deepcopy(self.board.nodes)

    def read(self):
        return self.survey()[self.name]

    def _write(self, **changes):
        self.board.before_call()
        vars(self.board.nodes[self.name]).update(changes)

    def fence(self, reason):
        self._write(fenced=True, reason=reason)

    def release(self):
        self._write(fenced=False, reason="")

    def unreserve(self):
        return False

    def tag(self, tag):
        self._write(tag=Tag.find(str(tag)))


def new_site():
    board = Board()
    site = Site(board.connect)
    site.board = board
    site.park("gpu03", "gpu04")
    return site


@pytest.fixture
def site():
    return new_site()


@pytest.fixture(autouse=True)
def no_back_off(monkeypatch):
    monkeypatch.setattr(pools, "_BACK_OFF_SECONDS", 0)


def test_dry_run_effect_and_repetition(site):
    site.hold("gpu01")
    before = site.nodes
    assert "gpu03 would be released" in site.cover("gpu01", check_mode=True)
    assert site.nodes == before
    assert "gpu03 is released" in site.cover("gpu01")
    assert "gpu03 stands in for it already" in site.cover("gpu01")
    assert (site.refill(), site.stand_ins, site.reserve) == ("", {"gpu03": "gpu01"}, ["gpu04"])

    site.fence("gpu01").release()
    assert "gpu03 would be back" in site.refill(check_mode=True)
    assert site.stand_ins == {"gpu03": "gpu01"}
    assert "gpu03 is back" in site.refill()
    assert (site.refill(), site.stand_ins, site.reserve) == ("", {}, ["gpu03", "gpu04"])


def killed_at(site, call, action):
    """Whether it got as far as that call to the scheduler."""
    calls = itertools.count()

    def die():
        if next(calls) == call:
            raise Killed

    site.board.before_call = die
    try:
        action()
    except Killed:
        return True
    finally:
        site.board.before_call = lambda: None
    return False


def kill_points(prepare, action):
    for call in itertools.count():
        site = new_site()
        prepare(site)
        if not killed_at(site, call, lambda site=site: action(site)):
            assert call > 2
            return
        yield site


@pytest.mark.parametrize("order", [("gpu01", "gpu02"), ("gpu02", "gpu01")])
def test_after_a_kill_anywhere_each_held_node_gets_exactly_one_spare(order):
    for site in kill_points(lambda site: site.hold("gpu01", "gpu02"), lambda site: site.cover("gpu01")):
        for node in order:
            site.cover(node)
        assert sorted(site.stand_ins.values()) == ["gpu01", "gpu02"]
        assert not any(state.tag.wants for state in site.nodes.values())


def test_what_a_killed_run_left_lapses_when_its_node_returns():
    for site in kill_points(lambda site: site.hold("gpu01", "gpu02"), lambda site: site.cover("gpu01")):
        site.fence("gpu01").release()
        site.refill()
        site.cover("gpu02")
        assert (site.stand_ins, site.reserve) == ({"gpu03": "gpu02"}, ["gpu04"])


def test_a_refill_that_was_killed_is_finished_by_the_next():
    def lend(site):
        site.hold("gpu01")
        site.cover("gpu01")
        site.fence("gpu01").release()

    for site in kill_points(lend, Site.refill):
        site.refill()
        assert site.reserve == ["gpu03", "gpu04"]


def test_parking_and_removing_are_finished_after_a_kill():
    for site in kill_points(lambda _: None, lambda site: site.park("gpu02")):
        site.park("gpu02")
        assert "gpu02" in site.reserve
    for site in kill_points(lambda _: None, lambda site: site.remove("gpu03")):
        site.remove("gpu03")
        assert (site.nodes["gpu03"].fenced, site.nodes["gpu03"].tag) == (False, Tag())


def interleaved(site, seed, *nodes):
    """Covers the nodes side by side. Before each call to the scheduler, chance says whose turn it is."""
    chance, turns = random.Random(seed), {node: threading.Semaphore(0) for node in nodes}

    def hand_on():
        if turns:
            turns[chance.choice(sorted(turns))].release()

    def take_turns():
        hand_on()
        turns[threading.current_thread().name].acquire()

    def cover(node):
        turns[node].acquire()
        try:
            site.cover(node)
        finally:
            del turns[node]
            hand_on()

    site.board.before_call = take_turns
    threads = [threading.Thread(target=cover, args=(node,), name=node) for node in nodes]
    for thread in threads:
        thread.start()
    hand_on()
    for thread in threads:
        thread.join()
    site.board.before_call = lambda: None


@pytest.mark.parametrize("spares", [1, 2])
def test_nodes_that_are_held_at_once_never_share_a_spare(spares):
    for seed in range(60):
        site = new_site()
        if spares == 1:
            site.remove("gpu04")
        site.hold("gpu01", "gpu02")
        interleaved(site, seed, "gpu01", "gpu02")
        assert len(set(site.stand_ins.values()) - {""}) == spares, seed


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"reason": "new fan"}, "out of service (new fan)"),
        ({"responding": False, "state": "DOWN*"}, "parked, but DOWN*"),
        ({"obstacle": "MAINTENANCE", "state": "IDLE+MAINTENANCE"}, "parked, but IDLE+MAINTENANCE"),
        ({"shortfall": "no GPU is allocatable"}, "parked, but no GPU is allocatable"),
        ({"names": ["other"]}, "not the machine that answered"),
    ],
)
def test_a_spare_that_the_scheduler_speaks_against_is_passed_over(site, change, why):
    site.hold("gpu01", "gpu02")
    site.readiness["gpu03"].hostname = "gpu03"
    vars(site.board.nodes["gpu03"]).update(change)
    before = site.nodes["gpu03"]
    site.cover("gpu01")
    assert f"has no spare to release (gpu03 is {why}" in site.cover("gpu02")
    assert (site.stand_ins, site.nodes["gpu03"]) == ({"gpu04": "gpu01"}, before)


def test_no_spare_is_released_without_its_own_word(site):
    site.hold("gpu01")
    site.readiness = {"gpu03": Readiness.of_result({"failed": True, "msg": "gpu03 cannot be reached."})}
    with pytest.raises(spares.ReadinessNeeded) as needed:
        site.cover("gpu01")
    assert (needed.value.host, site.stand_ins) == ("gpu04", {})


def test_a_spare_that_turns_faulty_after_its_claim_is_given_back(site):
    site.hold("gpu01")
    site.board.nodes["gpu03"].tag.covers = "gpu01"
    site.readiness["gpu03"] = Readiness("faulty (Xid 79)")
    site.cover("gpu01")
    assert (site.stand_ins, site.reserve) == ({"gpu04": "gpu01"}, ["gpu03"])


def test_a_parked_spare_is_repaired_without_leaving_the_pool_or_drawing_on_it(site):
    repair = site.fence("gpu03")
    repair.hold("fault_persists")
    assert (site.cover("gpu03"), site.stand_ins) == ("", {})
    site.hold("gpu01")
    site.cover("gpu01")
    repair = site.fence("gpu03")
    repair.release()
    assert (site.stand_ins, site.reserve) == ({"gpu04": "gpu01"}, ["gpu03"])
    assert "back in its spare pool" in conclusion.conclude("gpu03", repair.run, {}, "", check_mode=False).message
    repair.query()
    assert (repair.run.is_spare, repair.run.fenced, repair.run.fenced_by_other) == (True, False, False)


def test_a_stand_in_that_fails_gets_its_own_and_both_go_back_with_the_first_node(site):
    for node in ("gpu01", "gpu03"):
        site.hold(node)
        site.cover(node)
    assert site.stand_ins == {"gpu04": "gpu03"}
    site.fence("gpu01").release()
    site.refill()
    assert "] held: " in site.nodes["gpu03"].reason
    site.fence("gpu03").release()
    assert site.reserve == ["gpu03", "gpu04"]


def test_a_persons_drain_of_a_stand_in_is_kept_and_the_spare_is_not_lost(site):
    site.hold("gpu01")
    site.cover("gpu01")
    site.connect("gpu03", 0).fence("new fan")
    site.fence("gpu01").release()
    site.refill()
    assert site.nodes["gpu03"].reason == "new fan"
    site.connect("gpu03", 0).release()
    site.refill()
    assert site.reserve == ["gpu03", "gpu04"]


def test_with_the_stop_switch_on_a_listing_drains_no_spare(site, monkeypatch):
    site.hold("gpu01")
    site.cover("gpu01")
    site.fence("gpu01").release()
    monkeypatch.setattr(spare_step, "_connect", lambda *_: site.connect)
    asked = {"state": "listed", "pool": "", "scheduler": "slurm", "node": "gpu01", "host": "gpu01", "readiness": {}}
    run = Run("spares", "0a1b", "7")
    result = spare_step._run_state(run, Settings(stop=True), {**asked, "timeout": 1}, False)
    assert (result, site.stand_ins) == ({"changed": False}, {"gpu03": "gpu01"})
    assert "pool h100: gpu03 is standing in for gpu01" in [step.summary for step in run.steps]


def test_another_pool_is_left_alone(site):
    site.hold("gpu01")
    assert site.cover("gpu01", name="a100") == "the pool a100 has no spare to release"
    with stops(Reason.BAD_SETTING, "is in the pool h100"):
        site.park("gpu03", name="a100")


def test_only_a_sound_node_in_service_is_parked_and_only_a_sound_spare_is_put_in_service(site):
    site.connect("gpu01", 0).fence("new fan")
    site.readiness["gpu02"] = site.readiness["gpu03"] = Readiness("faulty (Xid 79)")
    before = site.nodes
    with stops(Reason.FOREIGN_FENCE, "new fan"):
        site.park("gpu01")
    with stops(Reason.NOT_VALIDATED, "Xid 79"):
        site.park("gpu02")
    with stops(Reason.NOT_VALIDATED, "Xid 79"):
        site.remove("gpu03")
    site.remove("gpu04", check_mode=True)
    assert site.nodes == before

    site.hold("gpu04")
    site.remove("gpu04")
    assert (site.nodes["gpu04"].fenced, site.nodes["gpu04"].tag) == (True, Tag())


def test_a_tag_shares_a_comment_with_the_site_and_a_newer_one_is_refused():
    comment = Tag("h100", "gpu07.example.org", "gpu01").put_in(Tag("h100").put_in("rack 4 [left]"))
    assert Tag.find(comment) == Tag("h100", "gpu07.example.org", "gpu01")
    assert Tag().put_in(comment) == "rack 4 [left]"
    with stops(Reason.SCHEDULER_STATE, "Upgrade"):
        Tag.find("gpu-runbooks-spares/2[pool=h100]")


def test_trouble_with_the_pool_is_told_and_changes_no_status():
    outcome = Outcome("gpu01", Reason.QUARANTINED.status, Reason.QUARANTINED, "Out.", Run("quarantine", fenced=True))
    told = conclusion.with_spares(outcome, Stop(Reason.SCHEDULER_UNAVAILABLE, "Slurm is away.").as_result())
    assert (told.reason, told.message) == (
        outcome.reason,
        "Out. Spares: the spare pool could not be updated: Slurm is away.",
    )
    assert conclusion.with_spares(outcome, {"ansible_facts": {FACT: outcome.run.to_dict()}}).message == "Out."


def test_a_held_spare_uses_up_no_budget(make_fleet):
    fleet = make_fleet(fleet={"out_of_service": 1})
    fleet.script("quarantine", ends("n1", "quarantine", Reason.QUARANTINED, fenced=True, is_spare=True))
    fleet.break_and_work("n1", needs="quarantine")
    fleet.break_and_work("n2")
    assert [state for _, state, _ in fleet.endings()] == ["held", "recovered"]


def test_the_runner_refills_the_pool_when_a_person_has_resumed_the_node(make_fleet):
    fleet = make_fleet()
    fleet.script("quarantine", ends("n1", "quarantine", Reason.QUARANTINED, fenced=True, stand_in="n9"))
    fleet.break_and_work("n1", needs="quarantine")
    fleet.script("spares", PlayResult())
    fleet.work(after=1)
    inspection.resync_all(fleet.store, fleet.settings, fleet.inventory, fleet)
    assert [play.playbook for play in fleet.plays[-2:]] == ["investigate", "spares"]


def test_a_spare_is_inspected_with_its_own_settings():
    own = {
        "checks": [{"name": "psu", "command": ["check-psu"]}],
        "expected_parts": {"ports": 8},
        "partition_keys": ["0x8001"],
        "mounts": ["/scratch"],
        "services": ["monitor"],
    }
    inspected_with = {}

    def run_module(name, arguments, delegate, check_mode):
        if name == "readiness":
            inspected_with[delegate] = {it: arguments["settings"].get(it) for it in own}
            return {"readiness": {}}
        asks = {} if arguments["readiness"] else {"inspect_host": "gpu02"}
        return {**asks, "ansible_facts": {"gpu_runbook": arguments["run"]}}

    variables = {
        **dict.fromkeys(("inventory_hostname", "inventory_hostname_short"), "gpu01"),
        "ansible_check_mode": False,
        "ansible_play_hosts": ["gpu01"],
        "groups": {"gpu_nodes": ["gpu01", "gpu02"]},
        "hostvars": {"gpu02": {f"runbook_{name}": value for name, value in own.items()}},
    }
    assert Playbook({"runbook_scheduler": "slurm"}, variables, run_module).run("spares")
    assert inspected_with == {"gpu02": own}
