"""The real engine and store around nodes that answer at once, and a clock that the test moves."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis, Finding, Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import FACT, Outcome, Run
from gpu_runbooks import documents
from gpu_runbooks.engine import correlation
from gpu_runbooks.engine.control import Control
from gpu_runbooks.engine.controller import Controller, Overrides
from gpu_runbooks.executors.executor import PlayResult
from gpu_runbooks.executors.local import LocalExecutor
from gpu_runbooks.inventory.hosts import Inventory, Listing
from gpu_runbooks.model.signal import Signal
from gpu_runbooks.settings import Settings

RESET, REBOOT, POWER_CYCLE = "gpu_reset", "drain_and_reboot", "power_cycle"


@dataclass
class Node:
    needs: str | None = None
    # Without it, what it needs cures it.
    cured_by: str | None = None
    jobs: list = field(default_factory=list)
    has_lost_gpu: bool = False
    domain: object = None
    is_fenced: bool = False
    owes_validation: bool = False
    acts: list = field(default_factory=list)


class Killed(BaseException):
    """The runner dies here."""


class Fleet(LocalExecutor):
    """Nodes n1, n2, ..., in racks r1, r2, ... that are groups too. Its playbooks keep to the real ones' order."""

    def __init__(self, store, nodes=20, rack_size=None, **settings):
        super().__init__(documents.validate(Settings, settings))
        self.store, self.now, self.plays = store, datetime(2027, 1, 4, 12, tzinfo=UTC), []
        store.clock = lambda: self.now
        self.nodes = {f"n{number}": Node() for number in range(1, nodes + 1)}
        # Called with the phase that a repair has just finished.
        self.during = lambda node, phase: None
        names, size = list(self.nodes), rack_size or nodes
        racks = {f"r{1 + start // size}": names[start : start + size] for start in range(0, nodes, size)}
        groups = {
            rack: {"hosts": hosts, "vars": {"runbook_rack": rack} if rack_size else {}} for rack, hosts in racks.items()
        }
        listing = Listing({"all": {"children": ["gpu_nodes"]}, "gpu_nodes": {"children": list(racks)}, **groups})
        self.inventory = Inventory(dict.fromkeys(names, ()), listing.groups, "gpu_nodes", listing)
        self.control = Control(store, self.settings, "oncall")

    def fail(self, *names, needs=RESET, **more):
        for name in names:
            self.nodes[name] = Node(needs, acts=self.nodes[name].acts, **more)

    def report(self, *names, key=None, **fields):
        """As the service takes signals."""
        keyed = [(Signal(node=name, **fields), key and f"{key} {name}") for name in names]
        with self.store.writing() as tx:
            return correlation.receive(tx, keyed, "the sender", timedelta(seconds=self.settings.service.repeat_quiet))

    def break_and_work(self, *names, **how):
        self.fail(*names, **how)
        self.report(*names)
        self.work()

    def controller(self, **overrides):
        return Controller(self.store, self.settings, self.inventory, self, overrides=Overrides(**overrides))

    def command(self, *names, **overrides):
        """As `run` does."""
        return self.controller(**overrides).handle([Signal(node=name) for name in names], "oncall")

    def work(self, after=0):
        """As the service does, until nothing is due."""
        self.now += timedelta(seconds=after)
        for _ in range(1000):
            controller = self.controller()
            with self.store.writing() as tx:
                tx.claims.release_expired()
                due = tx.claims.due(1, self.settings.fleet.investigations)
                if not due:
                    return
                tx.claims.take(due[0], controller.claim)
            controller.drive(due[0])
        raise AssertionError("it never comes to rest")

    def script(self, playbook, result):
        """The next play of that playbook ends so. `result` may be a function of the play and its observer."""

        def once(play, observer):
            if play.playbook != playbook:
                return Fleet.run(self, play, observer)
            del self.run
            self.plays.append(play)
            return result(play, observer) if callable(result) else result

        self.run = once

    def incident(self, number=1):
        with self.store.reading() as tx:
            return tx.incidents.get(number)

    def endings(self):
        with self.store.reading() as tx:
            return [(it.node, it.state, it.reason) for it in tx.incidents.latest(None)]

    def trail(self, **filters):
        with self.store.reading() as tx:
            return tx.audit.latest(None, **filters)

    def notifications(self, tier):
        with self.store.reading() as tx:
            return [it for it in tx.outbox.due(1000) if it.tier == tier]

    @property
    def acts(self):
        return {name: node.acts for name, node in self.nodes.items() if node.acts}

    @property
    def fenced(self):
        return [name for name, node in self.nodes.items() if node.is_fenced]

    def run(self, play, observer):
        self.plays.append(play)
        assert [it.nodes for it in self.plays[-100:]] != [play.nodes] * 100, "it never comes to rest"
        (name,), node = play.nodes, self.nodes[play.nodes[0]]
        findings = [Finding("xid", Verdict.FAULTY, f"trouble on {name}", "0000:3b:00", node.needs)] * bool(node.needs)
        run = Run(play.playbook, diagnosis=Diagnosis.of(findings), jobs=node.jobs, has_lost_gpu=node.has_lost_gpu)
        run.domain = node.domain

        def step(phase):
            run.note(phase, f"{phase} by {play.playbook}")
            observer.on_result({"ansible_facts": {FACT: run.to_dict()}})
            self.during(name, phase)
            return not observer.should_stop()

        if play.playbook == "investigate":
            run.scheduler_read, run.fenced, run.unfinished = (
                True,
                node.is_fenced,
                RESET if node.owes_validation else None,
            )
            reason = Reason.DIAGNOSED
        else:
            reason = Reason.CHECK_MODE if play.check else _repair(node, run, play.variables, step)
        if reason is None:
            return PlayResult(killed=True)
        outcome = Outcome(name, reason.status, reason, f"It ended as {reason.value}.", run)
        return PlayResult({"gpu_runbooks": {name: outcome.to_dict()}}, output="PLAY RECAP")


def ends(node, playbook, reason, **run):
    outcome = Outcome(node, reason.status, reason, "said", Run(playbook, **run))
    return PlayResult({"gpu_runbooks": {node: outcome.to_dict()}})


def _repair(node, run, variables, step):
    run.resumes = node.owes_validation
    if not (node.needs or node.is_fenced or variables["runbook_force"]):
        return Reason.NO_FAULT
    if variables["runbook_was_silent"] and run.runbook == POWER_CYCLE and node.needs not in (None, POWER_CYCLE):
        return Reason.WRONG_RUNBOOK
    if variables["runbook_already_fenced"] and not node.is_fenced:
        return Reason.FENCE_LIFTED
    run.fenced = node.is_fenced = True
    if not step("fence"):
        return None
    if run.runbook == "quarantine":
        return Reason.QUARANTINED
    if node.needs and not run.resumes and (stop := _act(node, run, variables, step)):
        return stop
    node.owes_validation = False
    if node.needs:
        return Reason.FAULT_PERSISTS
    run.validated, run.fenced, node.is_fenced = True, False, False
    step("release")
    return Reason.REPAIRED if run.acted else Reason.VALIDATED


def _act(node, run, variables, step):
    hangs = node.jobs and node.has_lost_gpu
    if not variables["runbook_approved"] or (hangs and not variables.get("runbook_restart_hung_jobs")):
        return Reason.APPROVAL_NEEDED
    if node.jobs and not hangs:
        return Reason.JOBS_RUNNING
    assert step("drain"), "a playbook that has begun to act must be left to finish"
    node.acts += ["restart_job"] * bool(hangs) + [run.runbook]
    node.jobs, node.owes_validation, run.acted = [], True, True
    node.needs = None if run.runbook == (node.cured_by or node.needs) else node.needs
    assert step("act"), "a playbook that has acted must be left to finish"
    return None
