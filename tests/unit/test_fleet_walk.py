"""Seeded random walks over all that nodes, senders and people can do, with what must hold at every step."""

import contextlib
import random
from datetime import timedelta

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Job
from gpu_runbooks.engine import inspection
from gpu_runbooks.engine.admission import Admission
from gpu_runbooks.errors import StateConflict
from gpu_runbooks.model.approval import ApprovalStatus
from gpu_runbooks.store.database import Store
from tests.support.fleet import POWER_CYCLE, REBOOT, RESET, Killed

LIMITS = {"fleet": {"out_of_service": 3, "breaker": 4}, "rack": {"out_of_service": 2, "breaker": 3}}


@pytest.fixture
def store():
    return Store.in_memory()


class Walk:
    def __init__(self, fleet, seed):
        self.fleet, self.random, self.is_calm = fleet, random.Random(seed), False
        fleet.during = self.during

    def incidents(self, node=None):
        with self.fleet.store.reading() as tx:
            return tx.incidents.latest(None, node)

    def step(self):
        name = self.random.choice(list(self.fleet.nodes))
        moves = [self.fail, self.fail, self.report, self.answer, self.answer, self.mend, self.steer, self.fleet.command]
        with contextlib.suppress(Killed):
            self.random.choice(moves)(name)
            self.wait(self.random.choice([0, 5, 40, 40, 1000, 90000]))

    def fail(self, name):
        node, choose = self.fleet.nodes[name], self.random.choice
        node.needs, node.cured_by = choose([(RESET, None), (RESET, REBOOT), (REBOOT, None), (REBOOT, POWER_CYCLE)])
        node.jobs = [Job("job 1")] * choose([0, 0, 1])
        self.fleet.report(name)

    def report(self, name):
        self.fleet.nodes[name].jobs = []
        self.fleet.report(name, runbook=self.random.choice([None, None, "investigate", "quarantine", REBOOT]))

    def answer(self, _name):
        for incident in (it for it in self.incidents() if it.pending_request):
            with contextlib.suppress(StateConflict):
                self.fleet.control.answer(
                    incident.id, self.random.choice([ApprovalStatus.GRANTED] * 3 + [ApprovalStatus.REJECTED])
                )

    def mend(self, name):
        self.fleet.fail(name, needs=None)

    def steer(self, name):
        control, move = self.fleet.control, self.random.choice(["pause", "cancel", "reset"])
        if move == "pause":
            control.pause(self.random.choice(["fleet", f"node {name}"]), self.fleet.now + timedelta(seconds=500))
        elif move == "reset":
            control.reset_breakers(None)
        elif its := self.incidents(name):
            with contextlib.suppress(StateConflict):
                control.cancel(its[-1].id)

    def wait(self, seconds):
        fleet = self.fleet
        fleet.work(after=seconds)
        if seconds >= fleet.settings.service.review_every:
            inspection.resync_all(fleet.store, fleet.settings, fleet.inventory, fleet)

    def during(self, name, phase):
        if phase == "drain":
            self.check_leave(name)
        if not self.is_calm and self.random.random() < 0.2:
            if self.random.random() < 0.4:
                raise Killed
            self.random.choice([self.steer, self.fleet.report])(name)

    def check_leave(self, name):
        fleet, incident = self.fleet, self.incidents(name)[-1]
        with fleet.store.reading() as tx:
            assert not Admission(tx, fleet.settings, fleet.inventory).stops_repairs_of(name)
        standing = (
            it for it in incident.approvals if it.status is ApprovalStatus.GRANTED and it.expires_at > fleet.now
        )
        assert incident.running.runbook in {RESET, *(runbook for it in standing for runbook in it.plan)}
        assert not incident.cancelled_by

    def check(self):
        fenced, incidents = set(self.fleet.fenced), self.incidents()
        assert len(fenced) <= 3
        assert all(len(fenced & set(rack)) <= 2 for rack in (["n1", "n2", "n3"], ["n4", "n5", "n6"]))
        assert fenced <= {it.node for it in incidents if it.is_out}, "a fenced node is charged to no incident"
        for it in incidents:
            assert it.state != "waiting" or it.wake_at, f"nothing will wake incident {it.id}"
            assert not (it.returned_at and it.state in ("open", "waiting")), f"incident {it.id} cannot be cancelled"
            assert not (it.pending_request and it.ended_at), f"incident {it.id} has ended, and still asks"

    def come_to_rest(self):
        self.is_calm = True
        for name in self.fleet.nodes:
            self.mend(name)
        for _ in range(4):
            self.fleet.control.reset_breakers(None)
            self.wait(1000)
        assert [it.id for it in self.incidents() if it.is_out or not it.ended_at] == []


@pytest.mark.parametrize("seed", range(5))
def test_the_guards_hold_whatever_happens(make_fleet, seed):
    walk = Walk(make_fleet(nodes=6, rack_size=3, **LIMITS), seed)
    for _ in range(30):
        walk.step()
        walk.check()
    walk.come_to_rest()
