"""A shift on call in the simulation: the real engine, roles and Slurm client, on a clock that costs nothing."""

import functools

from benchmarks.faults.scenario import Case, Reply
from benchmarks.simulation.disturbances import Selection
from benchmarks.simulation.runners import SimulatedExecutor
from benchmarks.simulation.world import World
from gpu_runbooks import documents
from gpu_runbooks.analytics.report.sources import record_of
from gpu_runbooks.engine import orders, rollouts, survey, views
from gpu_runbooks.engine.control import Control
from gpu_runbooks.lab.faults import FAULTS
from gpu_runbooks.settings import Settings
from gpu_runbooks.store.database import StoreDown


class Shift:
    def __init__(self, world):
        self.world, self.runners, self.kernel = world, world.runners, world.kernel
        self.store, self.inventory = world.runners.store, world.runners.inventory

    def control(self, actor="alice"):
        return Control(self.store, self.runners.settings, actor)

    def machine(self, node):
        return self.world.cluster.nodes[node].machine

    def inject(self, node, *faults):
        with self.world.cluster.changing(node) as machine:
            for fault in faults:
                FAULTS[fault](machine, machine.gpus[1])

    def alert(self, node, *faults, **fields):
        self.inject(node, *faults)
        self.world.people.report(node, **fields)
        self.wait()

    def order(self, node, runbook, actor="alice", *, waits=True, **fields):
        request = documents.validate(orders.Request, {"node": node, "runbook": runbook, **fields})
        with self.store.writing() as tx:
            number = orders.receive(tx, self.runners.settings, self.inventory, request, actor)
        self.wait(30 * waits)
        while waits and self.incident(number).state == "open":
            self.wait(30)
        return self.incident(number)

    def by_hand(self, node, name, **variables):
        playbook = self.world.controller.playbook(node, variables, False, lambda _: None)
        self.kernel.spawn("playbook", lambda: playbook.run(name), machine="laptop", node=node).ended.wait()
        return playbook.artifacts["gpu_runbooks"][node]

    def survey(self):
        """As the service does every few seconds."""
        executor = SimulatedExecutor(self.runners, _Never())
        found = survey.take(self.store, self.runners.settings, self.inventory, executor)
        with self.store.writing() as tx:
            rollouts.advance(tx, self.runners.settings, self.inventory, found)

    def wait(self, seconds=90):
        self.runners.notice_change()
        self.kernel.sleep(seconds)

    def go_on(self, rounds):
        for _ in range(rounds):
            try:
                self.survey()
            except StoreDown:
                continue
            self.wait(30)

    def read(self, query):
        with self.store.reading() as tx:
            return query(tx)

    def incident(self, number=1):
        return self.read(lambda tx: tx.incidents.get(number))

    def status(self):
        return self.read(lambda tx: views.status(tx, self.runners.settings, self.inventory))

    def out(self):
        return {it["node"]: it for it in self.status()["nodes_out"]}

    def audit(self, *actions):
        return [it for it in self.read(lambda tx: tx.audit.latest(None)) if it.action in actions]

    def records(self):
        """As the report sees the incidents."""
        return [record_of(it, 8) for it in self.read(lambda tx: tx.history.outlines(None))]


class _Never:
    def is_set(self):
        return False


def play(story, nodes=4, seed="shift", kinds=(), **settings):
    cases = [Case(number, (), (), Reply.GRANT, ()) for number in range(1, nodes + 1)]
    with World.of(seed, cases, Selection(kinds)) as world:
        given = documents.validate(Settings, settings)
        world.runners.settings = world.runners.settings.model_copy(update={it: getattr(given, it) for it in settings})

        def main():
            world.add_nodes()
            world.kernel.spawn("systemd", lambda: world.runners.supervise("runner1"), actor="service")
            story(Shift(world))

        world.kernel.run(main)


def on_shift(**options):
    """For a test whose first argument is the shift."""

    def wrap(test):
        @functools.wraps(test)
        def run(*_, **arguments):
            arguments.pop("shift")
            play(lambda shift: test(shift, **arguments), **options)

        return run

    return wrap
