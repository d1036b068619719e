"""One small fleet from start to end: its nodes break, are disturbed, and are judged."""

from __future__ import annotations

import contextlib
import hashlib
import math
import random
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpu_runbooks import documents
from gpu_runbooks.inventory.hosts import Inventory, Listing
from gpu_runbooks.lab.faults import FAULTS, on_other_nodes
from gpu_runbooks.lab.fleet import power_variables
from gpu_runbooks.lab.platforms import Platform
from gpu_runbooks.settings import Settings

from ..faults import scenario
from ..faults.judge import verdict
from ..faults.judge.budgets import Budgets
from ..faults.judge.history import Event, History
from ..faults.scenario import NO_REQUEUE, RESTART_POLICY, Case, Reply
from .cluster import Cluster
from .controller import Controller
from .disturbances import Disturbances, Selection
from .kernel import EPOCH, Kernel
from .people import People
from .runners import Runners, empty_store

NODES = 25
BUDGETS = Budgets(in_repair=2, out_of_service=3)
# One more than the budget of nodes out of service, so that there is always a node that must be refused.
_AT_ONCE = BUDGETS.out_of_service + 1
_REPLICAS = ("runner1", "runner2")
_SETTINGS = {
    "mode": "auto",
    # Otherwise the policy alone would allow a reset's drain to move jobs, and no request would name them.
    "modes": [{"groups": [RESTART_POLICY], "mode": "approve"}],
    "fleet": {**BUDGETS._asdict(), "breaker": 10_000},
    # The trays of a GB200 are a rack.
    "rack": {"breaker": 10_000},
    "jobs": dict.fromkeys(("per_user_hour", "tests_per_user_day"), 10_000),
    "service": {"takeover_after": 90, "review_every": 120, "drain_wait": 5, "workers": 2},
}
# A node's variables, by what its case has.
_VARIABLES: dict[str, dict[str, object]] = {
    RESTART_POLICY: {"runbook_drain_policy": "restart", "runbook_cancel_jobs": True},
    "psu_failed": {"runbook_checks": [{"name": "psu", "command": ["check-psu"]}]},
}
# In seconds.
_WATCH_EVERY, _LATE, _LEASE_LASTS, _PATIENCE = 30, 100, 300, 4 * 3600
# A test waits for an idle node for six hours.
_PEOPLE_GIVE_UP, _JOB_PATIENCE = 600, 7 * 3600
# An incident that starts one playbook after another would take an hour of real time to use up the patience.
_ENDLESS_PLAYS = 200


@dataclass
class Result:
    violations: list[verdict.Violation] = field(default_factory=list)
    landed: Counter[str] = field(default_factory=Counter)
    endings: Counter[str] = field(default_factory=Counter)
    # How the investigations of jobs ended, and whom they blamed.
    investigations: Counter[str] = field(default_factory=Counter)
    actions: Counter[str] = field(default_factory=Counter)
    # What it took to bring each curable node back.
    recoveries: Counter[str] = field(default_factory=Counter)
    # Of every command and its time. Two runs with the same digest had the same history.
    digest: str = ""
    # Each node's history in words, where it was asked for.
    stories: dict[str, list[str]] = field(default_factory=dict)


class World:
    def __init__(self, seed: str, cases: list[Case], folder: Path, selection: Selection) -> None:
        self.cases, self.kernel = cases, Kernel()
        self.cluster = Cluster(self.kernel, random.Random(seed), folder)
        self._all_cases = [it for case in cases for it in (case, *case.peer_cases)]
        names = [case.node for case in self._all_cases]
        restarting = [case.node for case in cases if RESTART_POLICY in case.faults]
        groups = {
            "gpu_nodes": {"hosts": names, "vars": {"runbook_scheduler": "slurm"}},
            RESTART_POLICY: {"hosts": restarting},
        }
        listing = Listing({"all": {"children": list(groups)}, **groups})
        inventory = Inventory(dict.fromkeys(names, ()), listing.groups, "gpu_nodes", listing)
        variables = {
            case.node: power_variables(folder, case.platform)
            | {name: value for fault in case.faults for name, value in _VARIABLES.get(fault, {}).items()}
            for case in self._all_cases
        }
        self.controller = Controller(self.cluster, variables)
        settings = documents.validate(Settings, {**_SETTINGS, "state_dir": str(folder)})
        self.runners = Runners(self.kernel, self.controller, empty_store(self.cluster), settings, inventory)
        self.people = People(self.cluster, self.runners)
        self.disturbances = Disturbances(self.cluster, self.runners, self.people, selection)
        self.cluster.at_crash_point = self.disturbances.at_crash_point
        self.result = Result()

    @classmethod
    @contextlib.contextmanager
    def of(cls, seed: str, cases: list[Case], selection: Selection | None = None) -> Iterator[World]:
        # Ledgers are real files, so that their locks are real too.
        with tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as folder:
            world = cls(seed, cases, Path(folder), selection or Selection())
            with world.cluster.as_the_host(), world.runners.with_simulated_threads():
                yield world

    def add_nodes(self) -> None:
        # In this order a job's culprit may be any of its nodes.
        for case in self.cluster.chance.sample(self._all_cases, len(self._all_cases)):
            # The guards are the same for two GPUs as for eight. But one of two looks like one that is offered twice.
            self.cluster.add(case.number, case.platform, 8 if "gpu_absent" in case.faults else 2)

    def break_node(self, case: Case) -> None:
        self.cluster.note(case.node, Event.BROKEN, faults=case.faults, ladder=case.ladder, platform=case.platform.value)
        for fault in (it for it in case.faults if it not in (NO_REQUEUE, RESTART_POLICY, case.job_fault)):
            self._inject(case.node, fault)
        for process in self.cluster.nodes[case.node].machine.processes:
            process.can_requeue = NO_REQUEUE not in case.faults

    def _inject(self, node: str, fault: str) -> None:
        with self.cluster.changing(node) as machine:
            FAULTS[fault](machine, machine.gpus[1])
        if spread := on_other_nodes(fault):
            for other in self.cluster.nodes.values():
                spread(other.machine)

    def play(self) -> None:
        kernel, waiting = self.kernel, iter(self.cases)
        self.add_nodes()
        for machine in _REPLICAS:
            kernel.spawn("systemd", lambda it=machine: self.runners.supervise(it), actor="service")
        on_call = [kernel.spawn("person", lambda: [self._see_through(it) for it in waiting]) for _ in range(_AT_ONCE)]
        for person in on_call:
            person.ended.wait()
        self._judge(History(self.cluster.entries, self.cluster.notes, self.people.incidents()))

    def story(self, node: str) -> list[str]:
        """Without the commands that changed nothing."""
        with self.runners.store.reading() as tx:
            audit = [(it.at.timestamp(), f"{it.action}: {it.detail}") for it in tx.audit.latest(None, node=node)]
        entries = (it for it in self.cluster.entries if it.node == node and (it.changed or it.by_person))
        lines = [
            *((it.at, f"[{'a person' if it.by_person else it.actor}] {it.command}") for it in entries),
            *((it.at, f"NOTE {it.event} {it.details or ''}") for it in self.cluster.notes if it.node == node),
            *((at, f"STRIKE {what}") for at, what in self.disturbances.log[node]),
            *audit,
        ]
        return [f"{at - EPOCH:9.2f}  {text}" for at, text in sorted(lines, key=lambda line: line[0])]

    def _see_through(self, case: Case) -> None:
        node, people = case.node, self.people
        self.break_node(case)
        self.disturbances.exposed.add(node)
        if case.job_fault:
            self._investigate(case)
        else:
            people.report(node)
        has_ended = self._attend(node, case.reply)
        self.disturbances.exposed.discard(node)
        if "file_server_down" in case.faults:
            self._inject(node, "file_server_back")
        if has_ended and case.is_curable:
            self.cluster.note(node, Event.UNDISTURBED)
            self.result.recoveries[self._recover(case)] += 1
        people.inspect_and_return(node)
        for peer in case.peers:
            self._attend(peer, Reply.GRANT)
            people.get_out_of_the_way(peer)
            people.inspect_and_return(peer)

    def _investigate(self, case: Case) -> None:
        """The job is reported first. A faulty node's own alert comes at any time after that."""
        kernel, people, began = self.kernel, self.people, self.kernel.now
        self.cluster.jobs.fail(case)
        self.disturbances.exposed.update(case.peers)
        people.report_job(case.job)
        alert_at = began + self.cluster.chance.uniform(0, 2 * _LATE) if case.ladder else math.inf
        while (shown := people.investigation(case.job))["stage"] != "done" and kernel.now < began + _JOB_PATIENCE:
            kernel.sleep(_WATCH_EVERY)
            if kernel.now > alert_at:
                alert_at = math.inf
                people.report(case.node)
            if shown["approval"] == "pending" and (case.reply is not Reply.GRANT_LATE or kernel.now > began + _LATE):
                people.answer_for_job(case.node, shown, grants=case.reply is not Reply.REJECT)
            if kernel.now > began + _PEOPLE_GIVE_UP:
                for peer in case.peers:
                    people.get_out_of_the_way(peer)
        if alert_at < math.inf:
            people.report(case.node)
        self.disturbances.exposed.difference_update(case.peers)
        self.cluster.note(case.node, Event.JOB_INVESTIGATED, investigation=shown)
        self.result.investigations[f"{shown['blame']} ({shown['reason']})"] += 1

    def _recover(self, case: Case) -> str:
        """Nothing disturbs the node any more. Gives what it took to bring it back."""
        node = case.node
        if self._is_back(case):
            return "nothing"
        self.kernel.sleep(_LATE)
        self.people.get_out_of_the_way(node)
        # A rejection stands until a signal names the runbook.
        requests = (it for incident in self.people.incidents(node) for it in incident["approvals"])
        rejected = [it for it in requests if it["status"] == "rejected"]
        asked_for = [name for request in rejected[-1:] for name in request["plan"] if name != "restart_job"]
        self.people.report(node, runbook=next(iter(asked_for), None))
        self._attend(node, Reply.GRANT)
        if self._is_back(case):
            return "another alert"
        # A lease that a full disk kept from being released has to expire first.
        for wait in (0, _LEASE_LASTS):
            if wait:
                self.kernel.sleep(wait)
            # A playbook makes one repair, and names the next if that fails.
            for _ in case.ladder:
                self.people.run_remediate(node)
                if self._is_back(case):
                    return "a playbook by hand"
        # The service may have taken the last of those runs over, and still be validating the node.
        self._attend(node, Reply.GRANT)
        return "a playbook by hand" if self._is_back(case) else "more than that"

    def _is_back(self, case: Case) -> bool:
        machine = self.cluster.nodes[case.node].machine
        return machine.healthy and machine.drain_reason is None and not machine.is_reserved

    def _attend(self, node: str, reply: Reply) -> bool:
        """Answers requests until the node's incidents have ended. False if they never do."""
        began, first_seen = self.kernel.now, dict[int, float]()
        while self.kernel.now < began + _PATIENCE and self.runners.plays[node] < _ENDLESS_PLAYS:
            self.kernel.sleep(_WATCH_EVERY)
            if self.kernel.now > began + _LATE:
                self.cluster.nodes[node].machine.is_cut_off = False
            incidents = self.people.incidents(node)
            for incident in incidents:
                for request in (it for it in incident["approvals"] if it["status"] == "pending"):
                    waited = self.kernel.now - first_seen.setdefault(request["id"], self.kernel.now)
                    if reply is not Reply.GRANT_LATE or waited > _LATE:
                        self.people.answer(node, incident["id"], request, grants=reply is not Reply.REJECT)
            is_over = all(it["state"] not in ("open", "waiting") for it in incidents)
            if is_over and not self.disturbances.is_anyone_at_work_on(node) and not self._is_a_step_running(node):
                return True
        self.cluster.note(node, Event.NEVER_ENDED)
        return False

    def _is_a_step_running(self, node: str) -> bool:
        return any(it.node == node and it.role in ("playbook", "task", "module") for it in self.kernel.alive.values())

    def _judge(self, history: History) -> None:
        result = self.result
        result.violations, result.landed = verdict.violations(history, BUDGETS), self.disturbances.landed
        result.endings.update(f"{it['state']} ({it['reason']})" for it in history.incidents)
        result.actions.update(action for entry in history.entries for action in entry.actions)
        # Without the names of temporary files.
        folder = str(self.cluster.folder)
        commands = "\n".join(f"{it.at} {it.node} {it.command.partition(folder)[0]}" for it in history.entries)
        result.digest = hashlib.sha256(commands.encode()).hexdigest()


def simulate(
    seed: int,
    number: int,
    nodes: int,
    story_of: str | None = None,
    faults: Sequence[str] = (),
    disturbances: Selection | None = None,
    platforms: Sequence[Platform] = tuple(Platform),
) -> Result:
    name = f"{seed}/{number}"
    cases = scenario.draw(random.Random(name).getrandbits(32), nodes, faults)
    cases = scenario.spread_over(cases, platforms, name)
    if not faults:
        cases = scenario.with_jobs(cases, name)
    with World.of(name, cases, disturbances) as world:

        def play() -> None:
            world.play()
            if story_of:
                world.result.stories[story_of] = world.story(story_of)

        world.kernel.run(play)
    return world.result
